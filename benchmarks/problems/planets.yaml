# Simulated velocities, with the noise and the priors of the EPRV3 evidence challenge (Nelson and others, 2020).
data: planets.csv
models:
  timed:
    priors:
      offset: uniform(-1000, 1000)
      J: log_uniform(1, 100)
      P1: log_uniform(39.8107, 44.6684)
      P2: log_uniform(11.4815, 12.8825)
      K1, K2: log_uniform(1, 1000)
      e1, e2: weibull(2, 0.2 * sqrt(2), upper=1)
      w1, w2, M1, M2: uniform(0, 2 * pi)
    define:
      planets: (K1 - 1) * kepler(t, P1, e1, w1, M1) + (K2 - 1) * kepler(t, P2, e2, w2, M2)
      activity: 3 * periodic(t, 20, 1) * squared_exponential(t, 50)
    likelihood:
      v: normal(offset + planets, sqrt(err^2 + (J - 1)^2), covariance=activity)
