"""A comparison never scores an example that has trained privately."""

import numpy as np
import pytest

from meadow.client import measuring
from tests.jobs.comparison.conftest import blobs


@pytest.mark.slow
def test_not_even_for_a_model_whose_own_run_held_it_out(fleet, monkeypatch):
    x, y = blobs(400, 0)
    fleet.table("pi", a=x[:, 0], b=x[:, 1], label=y)
    plain = fleet.train(seed=1, holdout=0.6)
    private = fleet.train(privacy={"epsilon": 3})
    trained, scored, measure = private.rows["pi"]["train"], [], measuring.measure_together
    assert np.isin(plain.rows["pi"]["test"], trained).any()
    monkeypatch.setattr(
        measuring, "measure_together", lambda held, *rest: scored.append(held[0].rows) or measure(held, *rest)
    )
    fleet.evaluate(plain)
    fleet.evaluate(private)
    assert sorted(scored[0]) == np.setdiff1d(plain.rows["pi"]["test"], trained).tolist()
    assert sorted(scored[-1]) == private.rows["pi"]["test"].tolist()
