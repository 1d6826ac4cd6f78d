"""A design's simulations are stored jobs."""

import pytest

from bayesflow.workflow.results import prune_store
from tests.workflow.projects import CALLING, COIN, Project, rows_of

pytestmark = pytest.mark.slow

STUDY = "config/studies/coin.yaml"


def test_more_simulations_or_sizes_reuse_the_earlier_ones(tmp_path):
    project = Project.start(tmp_path, coin=f"{COIN}design:\n  rows: [2]\n  simulations: 100\n  threshold: 3\n")
    assert project.update().studies["coin"].fits == 2 + 2
    for old, new, fits in (
        ("100", "200", 2),
        ("threshold: 3", "threshold: 5", 0),
        ("[2]", "[2, 4]", 4),
        ("1, 1", "2, 2", 9),
    ):
        project.edit(STUDY, old, new)
        assert project.update().studies["coin"].fits == fits
        prune_store(project.results)
    assert [row["simulations"] for row in rows_of(project.results / "coin/design.csv")] == ["200"] * 4
    project.assert_as_from_scratch()


def test_a_changed_function_is_simulated_again(tmp_path):
    project = Project.start(tmp_path, own=f"{CALLING}design: {{rows: [3], simulations: 10}}\n")
    project.edit("config/studies/own.yaml", "uniform(0, 5)", "discrete([1, 2])")
    project.write("config/functions.py", "import os\n\ndef line(slope, x):\n    return slope * x\n")
    project.update()
    before = rows_of(project.results / "own/calibration.csv")
    project.edit("config/functions.py", "slope * x", "slope + 0.1 * x")
    project.update()
    assert rows_of(project.results / "own/calibration.csv") != before


def test_a_one_line_test_is_planned_and_fitted_by_jobs(tmp_path):
    study = "data: ../data/counts.csv\nwhere: site != 'east'\ntest: {t: count ~ site, direction: south != north}\n"
    project = Project.start(tmp_path, sites=f"{study}sensitivity: false\ndesign: {{rows: 9, simulations: 10}}\n")
    project.update()
    effect = next(
        row
        for row in rows_of(project.results / "sites/parameters.csv")
        if row["parameter"] == "difference" and row["model"] == "H1"
    )
    assert float(effect["median"]) > 0 and len(rows_of(project.results / "sites/design.csv")) == 2
    assert project.update().studies["sites"].current
