title: Did British coal mines go through dangerous times and safer ones?
description: Explosions with ten or more deaths in each year from 1851 to 1962.
data: ../data/coal_disasters.csv
sensitivity: false
priors:
  low, high: exponential(scale=3)       # explosions a year
models:
  steady:
    likelihood:
      disasters: poisson(high)
  switching:
    priors:
      change: beta(1, 20)               # the chance of a change in any one year
    constraints: [low < high]
    likelihood:
      disasters: >-
        hidden_markov([[1 - change, change], [change, 1 - change]], [poisson(low), poisson(high)])
