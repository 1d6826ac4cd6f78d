"""Every table's file is watched and frozen."""

import json

import pytest

from tests.workflow.projects import Project

pytestmark = pytest.mark.slow

STUDY = """\
tables:
  first: ../data/first.csv
  second: {data: ../data/second.csv, where: y < 90}
by: site
models:
  m:
    priors: {m: 'normal(0, 1)'}
    likelihood: {first.y: 'normal(m, 1)', second.y: 'normal(m, 2)'}
"""


def test_an_edit_to_any_table_is_seen_at_the_next_run_and_not_before(tmp_path):
    project = Project.start(tmp_path, joint=STUDY)
    project.write("config/data/first.csv", "site,y\na,1\nb,2\n")
    project.write("config/data/second.csv", "site,y\na,3\nb,4\nb,95\n")

    def record():
        return json.loads((project.results / "joint/study.json").read_text())

    project.update(after_planning=lambda _: project.edit("config/data/second.csv", "95", "5"))
    assert record()["tables"]["second"]["rows_used"] == 2
    project.update()
    assert (record()["tables"]["second"]["rows_used"], record()["rows_used"]) == (3, 5)
    project.assert_as_from_scratch()
