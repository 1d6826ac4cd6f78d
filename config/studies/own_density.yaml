title: Do the wind speeds follow a Rayleigh distribution?
description: Invented hourly speeds, in metres a second.
data:
  speed: [3.1, 7.4, 5.2, 2.2, 9.8, 4.6, 6.1, 1.4, 5.7, 8.3, 3.9, 4.4]
priors:
  size: log_density(-log(size) / 2, lower=0.5, upper=20)
models:
  rayleigh:
    likelihood:
      speed: log_density(log(speed / size^2) - speed^2 / (2 * size^2))
  exponential:
    likelihood:
      speed: exponential(scale=size)
