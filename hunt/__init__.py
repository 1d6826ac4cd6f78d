"""Random studies, held against answers that share no code with bayesflow. See docs/hunt.md."""

from hunt import formulas, observations, one_line  # noqa: F401  (each module of kinds adds them to the grammar)
