"""What would void the guarantee of `privacy` is refused before a run starts."""

import pytest
from pydantic import ValidationError

from fleet.config.resuming import resumed_config
from meadow.errors import InputError
from meadow.runs.conflicts import conflicts
from meadow.runs.privacy_conflicts import require_private_strategy
from meadow.runs.record import new_record
from meadow.settings import Privacy, Training

PRIVATE = {"epsilon": 3}


@pytest.mark.parametrize(
    "settings, declared, key",
    [
        ({"compare_local": True}, {}, "compare_local"),
        ({"strategy": "qfedavg"}, {}, "strategy"),
        ({"class_weight": "balanced"}, {"classes": ["a", "b"]}, "class_weight"),
        ({"target": "values"}, {"classes": [0, 1]}, "privacy"),
        ({"categorical": "site"}, {"columns": {"Site": {"range": [0, 1]}}}, "privacy"),
    ],
)
def test_a_pair_is_refused_only_under_privacy(settings, declared, key):
    assert [each.key for each in conflicts(Training(**settings, privacy=PRIVATE | declared), False)] == [key]
    assert not list(conflicts(Training(**settings), False))


def test_a_strategy_of_the_users_own_may_not_ask_for_the_training_loss():
    require_private_strategy(Training(), {"loss_before": True})
    with pytest.raises(InputError, match="loss_before"):
        require_private_strategy(Training(privacy=PRIVATE), {"loss_before": True})


@pytest.mark.parametrize(
    "before, change", [(None, "{epsilon: 3}"), (PRIVATE, "null"), (PRIVATE, "{epsilon: 3, classes: [a, b]}")]
)
def test_a_resume_keeps_privacy_and_what_it_declares(before, change, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError, match=r"training\.privacy.* cannot"):
        resumed_config(new_record("r", Training(privacy=before), {}), {}, {}, None, [f"training.privacy={change}"])


@pytest.mark.parametrize(
    "declared, rule",
    [
        ({"classes": [True, False]}, "in quotes"),  # as YAML reads yes and no
        ({"columns": {"a": {"categories": ["x", "x"]}}}, "once"),
        ({"columns": {"a": {"mean": 1}}}, "a mean and a deviation"),
        ({"columns": {"a": {"range": [2, 1]}}}, "low to high"),
    ],
)
def test_a_declaration_that_cannot_be_meant_is_refused(declared, rule):
    with pytest.raises(ValidationError, match=rule):
        Privacy(**PRIVATE, **declared)
