"""From a formula to a model, in one direction.

`terms` reads the formulas, `resolve` and `coef` find what their names stand for, `design_matrix` and `outcome` compute
their columns on the rows used, `degenerate` refuses designs that have no answer, and `model` gives the coefficients
their `priors` and the outcome its distribution from the table of `families`.
"""
