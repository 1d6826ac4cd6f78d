title: Do slower people also lose more speed with each night of short sleep?
description: Eighteen people had their reaction time measured on ten days. Each has a level and a slope of their own.
data: ../data/sleepstudy.csv
sensitivity: false
models:
  independent:
    formula: Reaction ~ Days + (Days || Subject)
  correlated:
    formula: Reaction ~ Days + (Days | Subject)
