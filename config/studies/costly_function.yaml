title: Does the spectrum have an emission line?
description: The likelihood is the function line_fit in config/spectrum.py, whose spectrum is invented.
tolerance: 0.05
evaluations: 50000
priors:
  level: normal(1, 0.5)
  height: half_normal(1)
  centre: normal(0, 4)
  width: lognormal(log(2), 0.4)
log_likelihood: line_fit([level, height, centre, width])
models:
  line: {}
  no_line:
    priors: {height: 0, centre: 0, width: 1}
