title: How many people in each group would show an effect of half a standard deviation?
description: No data exist yet. Each size is simulated with no effect, and with that one.
test: {t: score ~ group}
design:
  rows: [50, 100, 150, 250]
  simulations: 300
  threshold: 3
  given: {effect: 0.5}
