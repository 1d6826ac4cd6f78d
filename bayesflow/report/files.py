"""A study's results as files. The same results give the same bytes."""

import json
import re
from collections import Counter
from collections.abc import Iterable, Mapping
from hashlib import blake2b
from pathlib import Path

import numpy as np
import pandas as pd

from bayesflow.comparison.results import Comparison
from bayesflow.posterior.records import Columns
from bayesflow.report.one_line_words import sentence
from bayesflow.report.page import report_page
from bayesflow.report.spreadsheet import write_csv
from bayesflow.report.verdict import verdict

_PLAIN = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_ .+-]{0,99}")
_DEVICE = re.compile(r"(con|prn|aux|nul|com\d|lpt\d) *(\..*)?", re.IGNORECASE)  # no file on Windows has such a name


def write_study(comparison: Comparison, folder: Path) -> None:
    """Write every table, study.json, the draws and the report into an empty folder."""
    for stem, table in comparison.tables.items():
        write_csv(table, folder / f"{stem}.csv")
    draws = {model: f"draws/{name}.parquet" for model, name in file_names(comparison.draws).items()}
    for model, path in draws.items():
        (folder / "draws").mkdir(exist_ok=True)
        comparison.draws[model].to_parquet(folder / path, index=False)
    names = file_names(comparison.draws)
    for model, by_group in comparison.log_likelihood.items():
        (folder / "log_likelihood").mkdir(exist_ok=True)
        _long_frame(by_group).to_parquet(folder / f"log_likelihood/{names[model]}.parquet", index=False)
    links = [*draws.values(), *(f"log_likelihood/{names[model]}.parquet" for model in comparison.log_likelihood)]
    words = {"title": comparison.facts.title, "verdict": verdict(comparison), "warnings": comparison.warnings}
    words |= {"sentence": sentence(comparison)} if comparison.facts.test else {}
    record = json.dumps({**comparison.record, **words, "draws": draws}, indent=2, allow_nan=False)
    (folder / "study.json").write_bytes(f"{record}\n".encode())
    (folder / "report.html").write_bytes(report_page(comparison, links).encode(errors="replace"))


def _long_frame(by_group: Mapping[str | None, Columns]) -> pd.DataFrame:
    """A line for each fold and draw, as groups differ in their folds."""
    frames = []
    for group, columns in by_group.items():
        terms = np.stack([*columns.values()])
        folds, draws = np.divmod(np.arange(terms.size, dtype=np.int32), terms.shape[1])
        rows = pd.Categorical.from_codes(folds, pd.Index([*columns]))
        frame = pd.DataFrame({"row": rows, "draw": draws + 1, "log_likelihood": terms.ravel()})
        frames.append(frame if group is None else frame.assign(group=group))
    return pd.concat(frames)


def file_names(models: Iterable[str]) -> dict[str, str]:
    """A model's own name where every file system can hold it apart from the others; else a tidied one with a hash."""
    models = list(models)
    spellings = Counter(model.casefold() for model in models)

    def name_of(model: str) -> str:
        if _PLAIN.fullmatch(model) and not _DEVICE.fullmatch(model) and spellings[model.casefold()] == 1:
            return model
        tidied = re.sub(r"\W+", "_", model).strip("_")[:40] or "model"
        return f"{tidied}-{blake2b(model.encode(errors='replace'), digest_size=4).hexdigest()}"

    return {model: name_of(model) for model in models}
