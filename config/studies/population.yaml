title: How do most people respond to a lack of sleep?
description: >
  Eighteen people slept three hours a night. Each is a study of their own, and together they show how common each
  kind of response is.
data: ../data/sleepstudy.csv
by: Subject
across_groups: [1, 1, 1]        # this flat prior is the default
priors:
  rested: normal(250, 50)
  noise: half_normal(50)
  slope: normal(0, 15)
likelihood:
  Reaction: normal(rested + slope * days_of_effect, noise)
models:
  unchanged:
    priors: {slope: 0}
    define: {days_of_effect: 0}
  from_the_start:
    define: {days_of_effect: Days}
  from_day_three:
    define:
      days_of_effect: max(Days - 2, 0)
