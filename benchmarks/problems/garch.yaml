title: GARCH(1, 1) for the daily returns of the DAX
data: dax.csv
models:
  timed:
    priors:
      omega: half_normal(1)
      a, b: uniform(0, 1)
    constraints: [a + b < 1]
    states:
      variance: {start: 1, next: omega + a * ret^2 + b * variance}
    likelihood:
      ret: normal(0, sqrt(variance))
