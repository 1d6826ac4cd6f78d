title: How does Lake Huron's level depend on that of earlier years?
data: ../data/lake_huron.csv
sensitivity: false
predict: {year: [1973, 1974, 1975, 1976, 1977]}
priors:
  sigma: half_normal(2)
  weight: uniform(0, 1)
models:
  smoothing:                            # the level drifts, and each reading corrects the guess
    states:
      guess: {start: 580, next: guess + weight * (level - guess)}
    likelihood:
      level: normal(guess, sigma)
  returning:                            # each year, a share of the distance from the usual level remains
    priors:
      usual: normal(580, 3)
    states:
      guess: {start: 580, next: usual + weight * (level - usual)}
    likelihood:
      level: normal(guess, sigma)
