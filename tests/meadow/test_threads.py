import pytest

from meadow.process.threads import WITHIN_AN_OPERATION, thread_limits


@pytest.mark.parametrize("trainers, own, threads", [(1, None, "8"), (3, None, "2"), (30, None, "1"), (3, "6", "6")])
def test_trainers_divide_the_cores_unless_the_user_has_chosen(monkeypatch, trainers, own, threads):
    monkeypatch.setattr("os.sched_getaffinity", lambda _: set(range(8)), raising=False)
    monkeypatch.setattr("os.environ", {WITHIN_AN_OPERATION: own} if own else {})
    assert thread_limits(trainers) == {WITHIN_AN_OPERATION: threads}
