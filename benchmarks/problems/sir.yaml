title: An SIR epidemic in a school of 800
data: ../../config/data/outbreak.csv
time: day
models:
  timed:
    priors:
      beta: lognormal(log(2), 0.5)
      gamma: lognormal(log(0.5), 0.5)
      first: lognormal(0, 1, upper=50)
    states:
      susceptible: {start: 800 - first, rate: -beta * susceptible * ill / 800}
      ill: {start: first, rate: beta * susceptible * ill / 800 - gamma * ill}
    likelihood:
      absent: poisson(ill)
