"""A stand-in for costly code that is known only by its value at one point. The spectrum is invented."""

import numpy as np

_CHANNELS = np.arange(-20.0, 21.0)
_ERROR = 0.25
_FLUX = 1 + 0.6 * np.exp(-((_CHANNELS - 3) ** 2) / 8) + _ERROR * np.random.default_rng(0).standard_normal(41)


def line_fit(theta):
    level, height, centre, width = theta
    misfit = (_FLUX - level - height * np.exp(-(((_CHANNELS - centre) / width) ** 2) / 2)) / _ERROR
    return -0.5 * misfit @ misfit - _FLUX.size * np.log(_ERROR * np.sqrt(2 * np.pi))
