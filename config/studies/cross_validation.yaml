title: Does a curve predict stopping distances better than a line?
data: ../data/stopping_distances.csv
loo: true
sensitivity: false
priors:
  a, b, c: normal(0, 100)
  sigma: half_normal(30)
likelihood:
  dist: normal(a + b * speed + c * speed^2, sigma)
models:
  line:
    priors: {c: 0}
  curve:
