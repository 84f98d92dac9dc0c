"""The rules on imports and source that import-linter and deptry cannot express. Theirs are in pyproject.toml."""

import ast
import re
import subprocess
import sys
import tomllib
from importlib.metadata import packages_distributions

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tests.support import ROOT

PUBLIC_FLOWER = {"flwr.app", "flwr.clientapp", "flwr.serverapp"}
SERVER_ONLY = {"prometheus_client"}


def imports(folder, files="*.py"):
    for file in (ROOT / folder).rglob(files):
        for node in ast.walk(ast.parse(file.read_bytes())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                for module in [node.module] if isinstance(node, ast.ImportFrom) else [name.name for name in node.names]:
                    yield file.parent.name, module


def test_the_trainer_needs_only_numpy_and_a_framework():
    needed = {"numpy", "tensorflow", "torch", "safetensors"}  # only the server reads a .safetensors file
    needed |= {"ai_edge_litert", "onnxruntime"}  # a light device runs the frozen front in one of these
    modules = {module for _, module in imports("app/meadow/trainer") if not module.startswith("meadow")}
    assert {module.split(".")[0] for module in modules} - sys.stdlib_module_names == needed


def test_fleet_and_the_exporters_owner_load_no_tensorflow():
    program = "import sys, fleet.cli.main, fleet.results.predict, meadow.export.__main__; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert "meadow.export.exporter" in loaded
    assert not {"tensorflow", "keras"} & set(loaded)


def test_the_self_tests_models_annotate_as_python_36_can():
    for file in (ROOT / "app/meadow/selftest").glob("*task.py"):
        subscripts = (node for node in ast.walk(ast.parse(file.read_bytes())) if isinstance(node, ast.Subscript))
        assert not {ast.unparse(node.value) for node in subscripts} & {"dict", "list", "tuple"}


def test_what_checks_an_export_on_a_board_suits_python_36():
    runtimes = {"numpy", "tensorflow", "onnxruntime", "ai_edge_litert", "ai_edge_litert.interpreter"}
    for name in ("__init__", "check", "runtimes"):
        ast.parse((ROOT / f"app/meadow/export/{name}.py").read_bytes(), feature_version=(3, 6))
        modules = {module for _, module in imports("app/meadow/export", f"{name}.py")}
        assert modules - sys.stdlib_module_names <= {*runtimes, "meadow.export.runtimes"}


def test_what_converts_a_personal_model_on_a_board_suits_python_36():
    waiting, seen = {"on_device", "from_sources"}, set()
    while name := next(iter(waiting - seen), None):
        seen.add(name)
        ast.parse((ROOT / f"app/meadow/export/{name}.py").read_bytes(), feature_version=(3, 6))
        for _, module in imports("app/meadow/export", f"{name}.py"):
            if module.startswith("meadow.export."):
                waiting.add(module.removeprefix("meadow.export.").replace(".", "/"))
            elif module.startswith("meadow."):
                assert module.startswith("meadow.trainer."), name
    assert {"to_litert", "tolerances", "pytorch/tracing"} < seen


def test_the_node_group_declares_all_that_meadow_imports_besides_frameworks():
    node = tomllib.loads((ROOT / "pyproject.toml").read_text())["dependency-groups"]["node"]
    declared, providers = {canonicalize_name(Requirement(each).name) for each in node}, packages_distributions()
    in_other_lists = {"ai_edge_litert", "flatbuffers", "onnxruntime", "ray", "tensorflow", "tf2onnx", *SERVER_ONLY}
    in_other_lists |= {"onnx", "safetensors", "torch"}
    modules = {module.split(".")[0] for _, module in imports("app")} - {"meadow", *sys.stdlib_module_names}
    assert {canonicalize_name(providers[module][0]) for module in modules - in_other_lists} == declared


def test_a_node_loads_no_library_that_only_the_server_has():
    program = "import sys, meadow.client.__main__, meadow.client.app, meadow.client.node"
    program += ", meadow.client.signed.check; print(*sys.modules)"  # a node imports that for its first signed job
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert "meadow.client.device" in loaded
    assert not SERVER_ONLY & set(loaded)


def test_flowers_internals_are_used_in_one_place():
    """import-linter sees another package as one module, so it cannot tell Flower's public API from the rest."""
    found = {
        folder
        for top in ("app", "fleet")
        for folder, module in imports(top)
        if module.startswith("flwr") and module not in PUBLIC_FLOWER
    }
    assert found == {"flower"}


def test_nothing_is_unpickled_or_evaluated():
    source = "".join(file.read_text() for top in ("app", "fleet") for file in (ROOT / top).rglob("*.py"))
    assert re.findall(r"allow_pickle=True|safe_mode=False|(?<![.\w])(?:eval|exec)\(|shell=True", source) == []


def test_the_workflow_for_flowers_newest_release_names_tests_that_exist():
    paths = re.findall(r"tests/[\w/.]+", (ROOT / ".github/workflows/flower.yml").read_text())
    assert "tests/meadow/flower" in paths
    assert [path for path in paths if not (ROOT / path).exists()] == []


def test_lock_files_hold_only_names_and_versions():
    lines = [line for file in (ROOT / "locks").iterdir() for line in file.read_text().splitlines()]
    assert "flwr==1.42.0" in lines
    assert [line for line in lines if not re.fullmatch(r"[\w.-]+==[\w.]+(=[\w*]+| ; [^:/]+)?", line)] == []
