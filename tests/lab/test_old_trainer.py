"""The trainer on the oldest Python, TensorFlow and PyTorch that a Jetson brings."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from tests.support import ROOT

pytestmark = pytest.mark.docker
VERSIONS = "import sys, {0}; print(sys.version[:3], {0}.__version__[:3])"
NEED_PYTORCH = ("pytorch", "test_builtin_in_both.py")
LONGEST = (
    *("contract/test_personal_models.py", "test_several_targets.py", "test_steps.py", "test_training.py"),
    *("test_like_fit.py", "test_pooling.py", "test_inputs.py", "test_reconstruction.py", "test_objective.py"),
    *("test_private_keras.py", "front/test_keras_front.py"),
)
# These need ONNX Runtime or safetensors.
FOR_THE_SERVER = ("test_builtin_modules.py", "test_light_model.py", "test_state_files.py")


def python_of(docker, base, image, packages=""):
    """Build the image, and return a function that runs its Python on the app and the trainer's tests."""
    dockerfile = Path(__file__).with_name("old_trainer.Dockerfile").read_text()
    arguments = (f"--build-arg=BASE={base}", f"--build-arg=PACKAGES={packages}")
    docker("buildx", "build", "--network=host", *arguments, "--load", "-t", image, "-", input=dockerfile)

    def run(*arguments, work):
        return docker(
            *("run", "--rm", "--pull=never", "--network=none", f"--user={os.getuid()}", "--workdir=/work"),
            *("-e", "PYTHONPATH=/app", "-e", "HOME=/tmp", "-e", "LANG=C.UTF-8"),
            *("-v", f"{ROOT}/app:/app:ro", "-v", f"{ROOT}/tests/trainer:/tests:ro", "-v", f"{work}:/work"),
            *(image, "python3", *arguments),
        ).stdout

    return run


def passed(python, *arguments, work):
    """Run pytest, and return its report, which names each test and ends with any failures."""
    options = ("-v", "--tb=short", "-rfE", "--disable-warnings", "-p", "no:cacheprovider")
    report = python("-m", "pytest", *options, "--import-mode=importlib", "--confcutdir=/tests", *arguments, work=work)
    assert "passed" in report.splitlines()[-1]
    return report


@pytest.fixture(scope="module")
def old_python(docker, base_image):
    base = base_image("MEADOW_TEST_PYTHON36", "python:3.6-slim")
    return python_of(docker, base, "meadow-test/old-trainer", "tensorflow-cpu==2.6.2")


@pytest.mark.parametrize(
    "selection",
    [
        pytest.param(["/tests", *(f"--ignore=/tests/{name}" for name in NEED_PYTORCH + LONGEST)], id="most"),
        pytest.param([f"/tests/{name}" for name in LONGEST], id="the longest", marks=pytest.mark.slow),
    ],
)
def test_the_trainers_own_tests_pass_on_python_36_with_tensorflow_26(old_python, tmp_path, selection):
    assert old_python("-c", VERSIONS.format("tensorflow"), work=tmp_path).split() == ["3.6", "2.6"]
    report = passed(old_python, *selection, work=tmp_path)
    assert "[tensorflow" in report
    assert "skipped" not in report.splitlines()[-1]


@pytest.mark.parametrize(
    "release, versions", [("r32", ["3.6", "1.9"]), pytest.param("r35", ["3.8", "2.0"], marks=pytest.mark.slow)]
)
def test_the_contract_and_pytorchs_own_tests_pass_on_a_jetsons_torch(docker, base_image, tmp_path, release, versions):
    base = base_image(f"MEADOW_TEST_PYTORCH_{release.upper()}", f"meadow-test/l4t-pytorch:{release}")
    python = python_of(docker, base, f"meadow-test/old-trainer:pytorch-{release}")
    assert python("-c", VERSIONS.format("torch"), work=tmp_path).split() == versions
    ignored = (f"--ignore=/tests/pytorch/{name}" for name in (*FOR_THE_SERVER, "test_cached_front.py"))
    assert "[pytorch" in passed(python, "/tests/contract", "/tests/pytorch", *ignored, work=tmp_path)


@pytest.mark.parametrize(
    "release, marks",
    [("r32", "not slow"), *(pytest.param(*each, marks=pytest.mark.slow) for each in [("r32", "slow"), ("r35", "")])],
)
def test_a_jetsons_torch_caches_the_frozen_front(docker, base_image, tmp_path, release, marks):
    base = base_image(f"MEADOW_TEST_PYTORCH_{release.upper()}", f"meadow-test/l4t-pytorch:{release}")
    python = python_of(docker, base, f"meadow-test/old-trainer:pytorch-{release}")
    passed(python, "/tests/pytorch/test_cached_front.py", "-m", marks, work=tmp_path)


def test_models_saved_by_keras_3_predict_the_same_or_are_refused_by_layer(old_python, tmp_path):
    subprocess.run(
        [sys.executable, ROOT / "tests/trainer/carry_models.py", "save", ROOT / "examples", tmp_path], check=True
    )
    outcomes = json.loads(old_python("/tests/carry_models.py", "load", "/work", work=tmp_path))
    assert "cannot build the layer 'groups' (GroupNormalization)" in outcomes.pop("too_new")
    assert outcomes.keys() >= {"cnn", "mlp", "logistic", "mobilenet", "srcnn", "char_lstm", "seq2seq", "sensors"}
    assert outcomes == pytest.approx(dict.fromkeys(outcomes, 0), abs=1e-4)


@pytest.mark.slow
def test_every_built_in_model_gives_the_same_outputs_from_the_same_weights(old_python, tmp_path):
    subprocess.run([sys.executable, ROOT / "tests/trainer/carry_builtins.py", "save", tmp_path], check=True)
    differences = json.loads(old_python("/tests/carry_builtins.py", "load", "/work", work=tmp_path))
    assert differences.keys() >= {"conv1d", "audio", "autoencoder_images", "mixed_targets", "linear_forecast"}
    assert differences == pytest.approx(dict.fromkeys(differences, 0), abs=1e-3)


@pytest.mark.parametrize(
    "old_step, new_step", [("train", "predict"), pytest.param("predict", "train", marks=pytest.mark.slow)]
)
def test_weights_trained_on_one_tensorflow_predict_the_same_on_the_other(old_python, tmp_path, old_step, new_step):
    for step in ("train", "predict"):
        if step == old_step:
            old_python("/tests/carry_weights.py", step, "/work", work=tmp_path)
        else:
            subprocess.run([sys.executable, ROOT / "tests/trainer/carry_weights.py", new_step, tmp_path], check=True)
    trained = np.load(tmp_path / "train.npy")
    assert trained.std() > 0.05
    np.testing.assert_allclose(np.load(tmp_path / "predict.npy"), trained, atol=1e-5)


@pytest.mark.slow
def test_the_files_that_keras_2_saves_load_with_their_weights_and_compile_settings(old_python, tmp_path):
    from meadow.trainer.tensorflow.blueprint import describe_saved, load_saved
    from meadow.trainer.tensorflow.rebuild import rebuild

    old_python("/tests/keras_2_models.py", "/work", work=tmp_path)
    for name in ("branching", "recurrent", "mobilenet"):
        stored, example = str(tmp_path / f"{name}.h5"), np.load(tmp_path / f"{name}.npz")
        np.testing.assert_allclose(load_saved(stored)(example["x"], training=False), example["y"], atol=1e-5)
        assert load_saved(str(tmp_path / f"{name}.json")).count_params() == load_saved(stored).count_params()
        (tmp_path / "blueprint.json").write_text(json.dumps(describe_saved(stored, False)))
        model = rebuild(str(tmp_path / "blueprint.json"))
        assert type(model.optimizer._learning_rate).__name__ == "ExponentialDecay"
        assert model.test_on_batch(example["x"], example["y"], return_dict=True).keys() == {"loss", "accuracy", "auc"}
