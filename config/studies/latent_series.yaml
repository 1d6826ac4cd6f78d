title: Did the rate of mining disasters wander, or only fall?
description: British coal-mine explosions in each year. The last model has an effect for every year.
data: ../data/coal_disasters.csv
tolerance: 0.05
sensitivity: false
priors:
  level: normal(0, 1)
  slope: normal(0, 0.02)
  f: 0
likelihood:
  disasters: poisson(exp(level + slope * (year - 1906) + f[year]))
models:
  trend: {}
  wandering:
    priors:
      slope: 0
      size: half_normal(1)
      memory: lognormal(3, 1)
      f[year]: normal(0, covariance=size^2 * matern12(year, memory))
