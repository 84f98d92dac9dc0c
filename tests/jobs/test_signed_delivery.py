"""With signed jobs, a published model is built from signed code: by the device, or on the operator's machine."""

import json
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from fleet.results.export import exporter_of
from fleet.results.lone_model import run_or_lone_model
from fleet.results.predictor import opened
from fleet.results.signed_run import checked_copy
from meadow.delivery import exports, receiver, transfer
from meadow.delivery.checks import Finished
from meadow.delivery.messages import DELIVER
from meadow.errors import MeadowError
from meadow.export.check import check
from meadow.export.from_sources import convert_sources
from meadow.export.runtimes import open_model
from meadow.live.models import store_model
from meadow.live.publications import Publication, editing_live
from meadow.pins import Pins
from meadow.signing.sshsig import Signer
from tests.delivery.boards import Fleet
from tests.signed import FLEET, OPERATOR, sign_run

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="devices run Linux")
PINS = Pins(device="a", fleet=FLEET, signed_jobs=True, operators=[OPERATOR.public])
X = np.random.RandomState(0).randn(40, 3).astype("float32")
TASK = """import tensorflow as tf
from widths import CLASSES

def build_model():
    return tf.keras.Sequential([tf.keras.Input((3,)), tf.keras.layers.Dense(CLASSES, activation="softmax")])
"""


def in_this_process(name, arguments, limit, python=None):
    return Finished(0, {"from_sources.py": convert_sources, "check.py": check}[name](*arguments), "")


@pytest.fixture
def run(train, tmp_path):
    np.savez("data.npz", x=X, y=(X[:, 0] > 0).astype(int))
    Path("task.py").write_text(TASK)
    Path("widths.py").write_text("CLASSES = 2\n")
    run = train({"a": tmp_path / "data.npz"}, signed=True, model="task.py", data="data.npz", rounds=1)
    run.discard("local")
    return run


def published(run, tmp_path, monkeypatch, **options):
    """A server that has published the run, and cannot export."""
    (commands := tmp_path / "bin").mkdir()
    (commands / "sync").symlink_to(shutil.which("true"))  # the real one waits for all the machine's disks
    monkeypatch.setenv("PATH", str(commands), prepend=":")
    monkeypatch.setattr(transfer, "REJOIN_QUIET", 0)
    monkeypatch.delattr(exports, "Exporter")
    fleet = Fleet(tmp_path / "fleet")
    fleet.model = store_model(fleet.state, run)
    with editing_live(fleet.state) as live:
        live.publish(Publication(**fleet.model._asdict(), **options))
    for name, role in (("a", "train"), ("small", "evaluate")):
        board, pins = fleet.add(name, role), PINS.model_copy(update={"device": name})
        board.answer = receiver.Receiver(board.models, board.models.parent / "runs", role, lambda: None, pins).answer
    return fleet


def keras_says(run):
    import tensorflow as tf

    return tf.keras.models.load_model(run.model, compile=False)(X).numpy()


def test_a_device_builds_what_the_operators_machine_does_and_takes_nothing_else(run, tmp_path, monkeypatch):
    fleet = published(run, tmp_path, monkeypatch)
    monkeypatch.setattr(receiver, "run_program", in_this_process)
    board, sent = fleet.boards["a"], []
    answer, board.answer = board.answer, lambda packet: sent.append(packet) or answer(packet)
    assert fleet.deliver() == {"a": "changed", "small": "failed"}
    assert fleet.result["devices"]["small"]["error"]["code"] == "cannot_build"
    built, expected = board.models / "current", keras_says(run)
    assert {each.name for each in built.glob("[!.]*")} == {"meadow.json", "model.tflite", "sample.npz"}
    np.testing.assert_allclose(open_model(built).predict([X]), expected, atol=1e-5)

    # The server's copy gains a graph, a module and settings that nobody has signed.
    run.model.write_bytes(b"a graph")
    (run.code / "sitecustomize.py").write_text("raise SystemExit")
    run.update(settings=run.read()["settings"] | {"model": "sitecustomize.py"})
    copy = checked_copy(run, PINS, "final", tmp_path / "copy")
    files = {each.name for each in copy.path.rglob("*") if each.is_file() and each.parent != copy.checkpoints}
    assert files == {"run.json", "schema.json", "devices.json", "frozen.npz", "task.py", "widths.py"}
    with exporter_of(copy) as exporter:
        exporter.export("litert", "final", tmp_path / "export")
    ours, theirs = (json.loads((each / "meadow.json").read_bytes()) for each in (tmp_path / "export", built))
    assert ours == theirs
    np.testing.assert_allclose(open_model(tmp_path / "export").predict([X]), expected, atol=1e-5)

    Path("fleet.yaml").write_text(json.dumps({"signed_jobs": True, "operators": OPERATOR.public}))
    with opened(str(run.path), None, None) as predictor:
        np.testing.assert_allclose(predictor.predict([X])[0], expected, atol=1e-5)
    (run.code / "tensorflow.py").write_text("raise SystemExit")
    for command in (opened(str(run.model), None, None), run_or_lone_model(str(run.path), None)):
        with pytest.raises(MeadowError, match="not the code that was signed"), command:
            pass
    (run.code / "tensorflow.py").unlink()

    request, before = sent[-1], board.folder.read().listing
    install = request.header[DELIVER]["install"]
    install |= {"expected": answer(sent[0]).header[DELIVER]["token"], "facts": install["facts"] | {"round": 2}}
    definition, stranger = json.loads(request.blobs["model"]), Signer.of(Ed25519PrivateKey.generate())
    stored = fleet.state.model(fleet.model)
    dishonest = [
        ("server_graph", {}, {"archive": b""}),
        ("server_graph", {"personal_of": "a"}, {"manifest": b"{}"}),
        ("other_code", {}, {"code": request.blobs["code"].replace(b"= 2", b"= 3")}),
        ("other_architecture", {}, {"model": json.dumps(definition | {"model": "../x.py"}).encode()}),
        ("other_architecture", {}, {"blueprint": b"{}"}),
        ("changed_settings", {}, {"model": json.dumps(definition | {"saved": "/tmp/x.keras"}).encode()}),
        ("changed_settings", {}, {"check.py": b""}),
        ("changed_settings", {"personal_of": "b"}, {}),
        ("version", {"facts": install["facts"] | {"file": "../x"}}, {}),
        ("other_run", {"facts": install["facts"] | {"run": "another"}}, {}),
        ("cannot_build", {"facts": install["facts"] | {"quantize": "int8"}}, {}),
        ("no_personal_model", {"personal_of": "a"}, {}),
        ("unsigned", {"signature": None}, {}),
        ("unknown_operator", {"signature": sign_run(stored, stranger)}, {}),
        ("other_fleet", {"signature": sign_run(stored, fleet="another")}, {}),
    ]
    monkeypatch.delattr(receiver, "run_program")
    for code, fields, blobs in dishonest:
        packet = request._replace(header={DELIVER: {"install": install | fields}}, blobs=request.blobs | blobs)
        assert answer(packet).header["error"]["code"] == code, (fields, blobs.keys())
    assert board.folder.read().listing == before
    assert {each.name for each in board.models.iterdir()} == {"1", "current"}

    for code, file, text in [
        ("other_code", stored.code / "tensorflow.py", "# found before the real one"),
        ("other_code", stored.code / "widths.py", "CLASSES = 3"),
        ("unsigned", stored.record, json.dumps(run.read() | {"local": {"devices": 1}})),
    ]:
        shutil.copytree(run.code, stored.code, dirs_exist_ok=True)
        shutil.copyfile(run.record, stored.record)
        file.write_text(text)
        with pytest.raises(MeadowError) as refusal:
            checked_copy(stored, PINS, "final", tmp_path / "refused")
        assert refusal.value.code == code
        file.unlink()
    assert not (tmp_path / "refused").exists()


@pytest.mark.slow
@pytest.mark.parametrize(
    "settings, options",
    [
        ({"framework": "pytorch", "model": "mlp", "personalize": True, "privacy": {"epsilon": 3}}, {}),
        ({"model": "autoencoder", "target": "anomalies", "threshold": "device"}, {"format": "savedmodel"}),
        ({"model": "saved.keras", "loss": "mse"}, {"quantize": "float16"}),
    ],
    ids=["personal", "threshold", "saved"],
)
def test_the_program_builds_each_kind_of_model_like_the_exporter(settings, options, train, tmp_path, monkeypatch):
    x = np.random.RandomState(1).randn(2000, 3).astype("float32")
    rows = [f"{a},{b},{c}" + ("" if "target" in settings else f",{'up' if a > 0 else 'down'}") for a, b, c in x]
    Path("data.csv").write_text("\n".join(["a,b,c" + ",label" * ("target" not in settings), *rows]))
    if is_saved := settings["model"] == "saved.keras":
        import tensorflow as tf

        np.savez("data.npz", x=x, y=x[:, 0])
        tf.keras.Sequential([tf.keras.Input((3,)), tf.keras.layers.Dense(1)]).save("saved.keras")
    data = tmp_path / ("data.npz" if is_saved else "data.csv")
    run = train({"a": data}, signed=True, data=str(data), rounds=1, **settings)
    form = options.get("format", "onnx" if "framework" in settings else "litert")
    with exporter_of(run) as exporter:
        exporter.export(form, "final", tmp_path / "export", options.get("quantize"), device="a")
    run.discard("local")
    fleet = published(run, tmp_path, monkeypatch, **options)
    if "personalize" in settings:
        shutil.copytree(run.personal, tmp_path / "fleet/a/runs" / run.read()["id"])
    assert fleet.deliver()["a"] == "changed", fleet.result
    assert fleet.deliver()["a"] == "unchanged"

    built, exported = (open_model(each) for each in (fleet.boards["a"].models / "current", tmp_path / "export"))
    np.testing.assert_allclose(built.predict_all([X]), exported.predict_all([X]), atol=1e-6)
    facts = fleet.boards["a"].folder.current().facts
    assert bool(facts.pop("weights_sha256", None)) == ("personalize" in settings)
    assert facts == json.loads((tmp_path / "export/meadow.json").read_bytes())
