title: Does smoking raise the risk of a low birth weight?
description: A logistic regression on 189 births, which allows for the mother's weight in pounds and for her race.
data: ../data/low_birth_weight.csv
models:
  without_smoking:
    formula: low ~ lwt + race
    family: bernoulli
  with_smoking:
    extends: without_smoking
    formula: low ~ lwt + race + smoke
    define:
      odds_ratio_for_ten_pounds: exp(10 * coef(lwt))
