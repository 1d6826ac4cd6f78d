"""Put one study to bayesflow, and judge its answers."""

import time
from dataclasses import dataclass, replace
from itertools import combinations
from typing import Literal, get_args

import numpy as np

from hunt.grammar import random_study
from hunt.grid import Truth, grid_evidence
from hunt.planted import lower_bound
from hunt.product import Answer, answer
from hunt.spellings import Written, another_spelling
from hunt.study import Study

# From the worst to the best. `consistent` passed the weaker tests, where the grid abstained.
Verdict = Literal["wrong", "refused", "crashed", "too slow", "unreliable", "no oracle", "consistent", "right"]
VERDICTS: tuple[Verdict, ...] = get_args(Verdict)
FAULTS = VERDICTS[:3]

CPU_LIMIT = 10.0
EXACT = 1e-6  # the error that an exact figure may have
ERRORS = 5  # so many standard errors from the truth are a fault
CROSS_VALIDATED = 0.2  # the share of those with plain rows that also test loo
RESPELT = 0.25  # the share of studies that get a second spelling, though the grid has an answer


@dataclass(frozen=True)
class Trial:
    seed: int
    study: Study
    spellings: dict[str, Written]
    answers: dict[str, Answer]
    truth: Truth | None
    bound: float
    seconds: float

    @property
    def verdict(self) -> Verdict:
        return judge(list(self.answers.values()), self.truth, self.bound)

    @property
    def sampling_errors(self) -> list[float]:
        """In standard errors, where the grid is much the more precise."""
        sampled = [a for a in self.answers.values() if a.trusted and "sampling" in a.detail and a.row < 0]
        truth = self.truth
        return [(a.log_evidence - truth.log_evidence) / a.se for a in sampled if truth and truth.error < a.se / 3]

    def __str__(self) -> str:
        lines = [f"{self.seed} {self.verdict}: {', '.join([self.study.kind, *self.study.features])}"]
        if self.truth:
            lines.append(f"  grid: {self.truth.log_evidence:.7f} ± {self.truth.error:.1g}")
        if self.bound > -np.inf:
            lines.append(f"  planted: at least {self.bound:.4f}")
        for name, a in self.answers.items():
            figure = f" {a.log_evidence:.7f} ± {a.se:.1g}" if a.status in ("exact", "ok", "unreliable") else ""
            lines.append(f"  {name}: {a.status}{figure} ({a.seconds:.1f} s) {a.detail}")
        return "\n".join(lines)


def trial(seed: int, cpu_limit: float = CPU_LIMIT) -> Trial:
    start, study, rng = time.process_time(), random_study(seed), np.random.default_rng([seed, 1])
    spellings, truth = {"as drawn": study.written()}, grid_evidence(study)
    answers = {"as drawn": answer(spellings["as drawn"], seed, cpu_limit)}
    if (rng.random() < RESPELT or not truth) and answers["as drawn"].trusted:
        name, written = another_spelling(study, rng)
        spellings[name], answers[name] = written, answer(written, seed, cpu_limit)
    if (in_array := answer(spellings["as drawn"], seed, cpu_limit, in_array=True)).status != "declined":
        answers["in an array"] = in_array
    if truth and answers["as drawn"].trusted and rng.random() < CROSS_VALIDATED and _has_plain_rows(study):
        answers |= _by_cross_validation(study, seed, cpu_limit)
    trusted = [a for a in answers.values() if a.trusted]
    if truth and any(not abs(a.log_evidence - truth.log_evidence) <= _margin(a) for a in trusted):
        truth = _confirmed(study, truth)
    doubted = not truth or judge(trusted, truth, -np.inf) == "wrong"
    bound = lower_bound(study, rng) if doubted else -np.inf
    if truth and bound > truth.log_evidence + truth.error + EXACT:
        truth = None
    return Trial(seed, study, spellings, answers, truth, bound, time.process_time() - start)


def _has_plain_rows(study: Study) -> bool:
    """They are independent, and there are enough for any improper prior."""
    written = set(study.written().get("models", {}).get("m", {"test": None}))
    plain = "formula" in written if study.shorthand else written <= {"priors", "likelihood", "constraints"}
    improper = [own for own in study.parameters if "flat(" in own.prior]
    plain = plain and "covariance" not in study.likelihood
    return plain and len(study.data["y"]) > 3 + len(improper) and not any(own.factor for own in improper)


def _by_cross_validation(study: Study, seed: int, cpu_limit: float) -> dict[str, Answer]:
    """The evidence is that of the other rows, by the grid, times one row's density given them, by loo."""
    found = answer(study.written() | {"loo": True}, seed, cpu_limit)
    if not found.trusted:
        return {"with loo": found}
    rows = np.arange(len(study.data["y"]))
    times = study.data.get("times", np.ones(len(rows))) - (rows == found.row)
    rest = grid_evidence(replace(study, data=study.data | {"times": times}))
    if rest is None:
        return {}
    total, se = found.log_evidence + rest.log_evidence, found.se + rest.error + EXACT
    return {"with loo": replace(found, status="ok", log_evidence=total, se=se)}


def _confirmed(study: Study, rough: Truth) -> Truth | None:
    """The grid does not vouch for itself either: before it accuses, a finer one with other panels must agree."""
    fine = grid_evidence(study, fine=True)
    if fine is None:
        return None
    return Truth(fine.log_evidence, max(fine.error, abs(fine.log_evidence - rough.log_evidence) - rough.error))


def _margin(answer: Answer) -> float:
    return ERRORS * (EXACT if answer.status == "exact" else max(answer.se, EXACT))


def judge(answers: list[Answer], truth: Truth | None, bound: float) -> Verdict:
    """Every study of the grammar is valid, and has a finite evidence."""
    trusted = [a for a in answers if a.trusted]
    if (
        any(not (np.isfinite(a.log_evidence) and a.log_evidence + _margin(a) >= bound) for a in trusted)
        or any(abs(a.log_evidence - truth.log_evidence) > _margin(a) + 2 * truth.error for a in trusted if truth)
        or any(
            abs(a.log_evidence - b.log_evidence) > np.hypot(_margin(a), _margin(b)) for a, b in combinations(trusted, 2)
        )
    ):
        return "wrong"
    by_status: dict[str, Verdict] = {
        "refused": "refused",
        "crashed": "crashed",
        "stopped": "too slow",
        "unreliable": "unreliable",
    }
    for status, verdict in by_status.items():
        if any(a.status == status for a in answers):
            return verdict
    if truth and truth.error < 0.01:
        return "right"
    return "consistent" if len(trusted) > 1 or bound > -np.inf else "no oracle"
