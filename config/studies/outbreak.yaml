title: Did the pupils of a school of 800 become immune to the illness?
description: The counts of absent pupils are simulated.
data: ../data/outbreak.csv
sensitivity: false
time: day
predict: {day: [15, 16, 18, 21]}
priors:
  beta: lognormal(log(1.5), 0.5)        # contacts a day
  gamma: lognormal(log(0.4), 0.5)       # recoveries a day
  first: lognormal(0, 0.7, upper=20)    # pupils who were ill on day 0
define:
  R0: beta / gamma
  falling_ill: beta * susceptible * ill / 800
states:
  susceptible: {start: 800 - ill, rate: -falling_ill + (1 - immune) * gamma * ill}
  ill: {start: first, rate: falling_ill - gamma * ill}
likelihood:
  absent: poisson(ill)
models:
  all_immune:
    priors: {immune: 1}
  half_immune:
    priors: {immune: 0.5}
