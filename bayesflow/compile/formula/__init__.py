"""From a formula to a model, in one direction.

`reading` gives each formula's `terms`, subject to the `refusals`. `resolve` and `coef` find what their names stand for,
`design_matrix` and `outcome` compute their columns on the rows used, and `degenerate` refuses designs that have no
answer. `model` gives the coefficients their `priors`, and the outcome its distribution from the table of `families`.
"""
