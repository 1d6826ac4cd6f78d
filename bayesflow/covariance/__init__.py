"""Linear algebra with a covariance across rows, for many draws at once, by the solver that its structure allows."""
