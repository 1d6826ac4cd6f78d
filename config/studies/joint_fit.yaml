title: Do a counter and a mass spectrometer see the same half-life?
description: Simulated. Each instrument has its own days, and its own kind of error.
tables:
  counter: ../data/decay_counts.csv
  spectrometer: ../data/decay_masses.csv
priors:
  half_life: lognormal(log(10), 1)        # days
  activity: lognormal(log(30), 1)         # clicks a minute on day 0
  background: half_normal(5)
likelihood:
  counter.clicks: poisson(counter.minutes * (activity * 2^(-counter.day / half_life) + background))
  spectrometer.share_left: normal(2^(-spectrometer.day / other_half_life), spectrometer.error)
models:
  same:
    priors:
      other_half_life: half_life
  different:
    priors:
      other_half_life: lognormal(log(10), 1)
