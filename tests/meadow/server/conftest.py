from tests.meadow.rounds.conftest import new_run  # noqa: F401
