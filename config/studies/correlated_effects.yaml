title: Do people who are slow when rested also slow down faster without sleep?
data: ../data/sleepstudy.csv
sensitivity: false
priors:
  rested: normal(250, 40)               # milliseconds
  daily: normal(0, 15)
  noise, sd_start: half_normal(40)
  sd_slope: half_normal(10)
  start[Subject], slope[Subject]: multi_normal([rested, daily], sd=[sd_start, sd_slope], correlation=R)
likelihood:
  Reaction: normal(start[Subject] + slope[Subject] * Days, noise)
models:
  unrelated:
    priors:
      R: 0
  related:
    priors:
      R: lkj(2, 2)
