import pytest


@pytest.fixture(autouse=True)
def without_telemetry(monkeypatch):
    monkeypatch.setenv("ORT_DISABLE_TELEMETRY", "1")


@pytest.fixture
def only_tracing(monkeypatch):
    """Leave out torch.export, which takes seconds, as on a board without onnxscript."""
    from meadow.export.pytorch import tracing

    real = tracing.find_spec
    monkeypatch.setattr(tracing, "find_spec", lambda name: None if name == "onnxscript" else real(name))
