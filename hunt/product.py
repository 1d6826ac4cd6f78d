"""All that the hunt knows of bayesflow."""

import signal
import time
import traceback
from dataclasses import dataclass
from typing import Any

from bayesflow.compile.build import Builder
from bayesflow.compile.one_line.expand import expand
from bayesflow.data import load_data
from bayesflow.errors import StudyError
from bayesflow.inference import fit_model
from bayesflow.inference.fit import Settings
from bayesflow.inference.vectorised.fitting import fit_together
from bayesflow.spec import study_from_dict
from hunt.expressions import OWN_FUNCTIONS


@dataclass(frozen=True)
class Answer:
    status: str  # a fit's own, or else refused, crashed or stopped
    detail: str  # the method, or the message
    seconds: float
    log_evidence: float = float("nan")
    se: float = float("nan")

    @property
    def trusted(self) -> bool:
        return self.status in ("exact", "ok")


class _OutOfTime(BaseException):
    """Not an Exception, which bayesflow might catch."""


def _stop(*_: object) -> None:
    raise _OutOfTime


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
