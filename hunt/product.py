"""All that the hunt knows of bayesflow."""

import signal
import time
import traceback
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from bayesflow.compile.build import Builder
from bayesflow.compile.one_line.expand import expand
from bayesflow.data import load_data
from bayesflow.errors import StudyError
from bayesflow.inference import fit_model
from bayesflow.inference.fit import Settings
from bayesflow.inference.loo.estimate import METHODS, cross_validate
from bayesflow.inference.vectorised.fitting import fit_together
from bayesflow.model.model import Model
from bayesflow.posterior.prior import with_weight
from bayesflow.spec import study_from_dict
from hunt.expressions import OWN_FUNCTIONS

ROW_ERROR = 0.04  # the standard error that one row's elpd may have, unless it is exact


@dataclass(frozen=True)
class Answer:
    status: str  # a fit's own, or else refused, crashed or stopped
    detail: str  # the method, or the message
    seconds: float
    log_evidence: float = float("nan")
    se: float = float("nan")
    row: int = -1  # with loo, `log_evidence` is that of this row given the others

    @property
    def trusted(self) -> bool:
        return self.status in ("exact", "ok")


class _OutOfTime(BaseException):
    """Not an Exception, which bayesflow might catch."""


def _stop(*_: object) -> None:
    raise _OutOfTime


def _hardest_row(model: Model, seed: int, start: float) -> Answer:
    """That which cross-validation predicts worst."""
    settings = Settings(seed=seed)
    fit = fit_model(model, settings)
    with np.errstate(all="ignore"):
        fit = replace(fit, draws=fit.draws and with_weight(fit.draws))
        found = cross_validate(model, fit, settings, np.random.default_rng(seed))
    row = int(np.nan_to_num(found.elpd, nan=np.inf).argmin())
    detail = f"row {row + 1} by {METHODS[found.methods[row]]}. {found.message}".strip()
    se = 0.0 if found.status == "exact" else ROW_ERROR
    return Answer(found.status, detail, time.process_time() - start, float(found.elpd[row]), se, row)


def answer(written: dict[str, Any], seed: int, cpu_limit: float, in_array: bool = False) -> Answer:
    """`in_array` asks for the method of many small fits, which may decline."""
    start, before = time.process_time(), signal.signal(signal.SIGPROF, _stop)
    try:
        signal.setitimer(signal.ITIMER_PROF, cpu_limit)
        study = study_from_dict(written)
        table = load_data(study, None)
        if study.test:
            study, table, *_ = expand(study, table, None, {})
        built = Builder(study, table, functions=OWN_FUNCTIONS).build()
        model = built.models[written.get("reference", "m")]
        if study.loo:
            return _hardest_row(model, seed, start)
        fit = fit_together([model])[0] if in_array else fit_model(model, Settings(seed=seed), 0)
        signal.setitimer(signal.ITIMER_PROF, 0)
        if fit is None:
            return Answer("declined", "", time.process_time() - start)
        detail = f"{fit.method}. {fit.message}".strip()
        return Answer(str(fit.status), detail, time.process_time() - start, fit.log_evidence, fit.se)
    except StudyError as error:
        return Answer("refused", str(error), time.process_time() - start)
    except _OutOfTime:
        return Answer("stopped", f"after {cpu_limit:g} CPU seconds", cpu_limit)
    except Exception:
        return Answer("crashed", traceback.format_exc(limit=-2), time.process_time() - start)
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        signal.signal(signal.SIGPROF, before)
