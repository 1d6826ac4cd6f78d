"""Random studies, held against answers that share no code with bayesflow. See docs/hunt.md."""

from hunt import (  # noqa: F401  (each module of kinds adds them to the grammar)
    covariances,
    formulas,
    large,
    observations,
    one_line,
    own_likelihoods,
    series,
    several,
)
