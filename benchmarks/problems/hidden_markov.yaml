title: Short and long waits between the eruptions of Old Faithful
data: geyser.csv
priors:
  short, long: normal(70, 20)
  sd_short, sd_long: half_normal(15)
  up, down: uniform(0, 1)
models:
  timed:
    likelihood:
      waiting: hidden_markov([[1 - up, up], [down, 1 - down]], [normal(short, sd_short), normal(long, sd_long)])
