title: Is Lake Huron falling, or does it only remember its past?
description: Yearly levels in feet, 1875 to 1972. Correlated errors make a trend much less certain than it looks.
data: ../data/lake_huron.csv
sensitivity: false
predict:
  year: [1973, 1975, 1980]
priors:
  usual: normal(579, 2)
  slope: normal(0, 0.02)
  size: half_normal(2)
  rho: beta(2, 2)
define:
  trend: usual + slope * (year - 1920)
models:
  trend_alone:
    likelihood:
      level: normal(trend, size)
  trend_and_memory:
    likelihood:
      level: normal(trend, covariance=size^2 * ar1(year, rho))
  memory_alone:
    extends: trend_and_memory
    priors:
      slope: 0
  smooth_process:
    priors:
      noise: half_normal(1)
    likelihood:
      level: normal(usual, noise, covariance=size^2 * matern32(year, 5))
