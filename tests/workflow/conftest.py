import pytest

from bayesflow.workflow import tasks
from bayesflow.workflow.threads import one_thread


@pytest.fixture(autouse=True, scope="package")
def _as_in_a_job():
    with one_thread():
        yield


@pytest.fixture
def fits(monkeypatch):
    """The parameters of each model that is fitted in this process."""
    fitted, fit_model = [], tasks.fit_model

    def record(model, *arguments, **options):
        fitted.append(" ".join(parameter.name for parameter in model.parameters))
        return fit_model(model, *arguments, **options)

    monkeypatch.setattr(tasks, "fit_model", record)
    monkeypatch.setattr(tasks, "summarise_together", lambda models, _: [None] * len(models))
    monkeypatch.setattr(tasks, "fit_together", lambda models: [None] * len(models))
    return fitted
