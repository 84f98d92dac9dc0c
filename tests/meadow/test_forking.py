"""A child of a fork server behaves like one that was started anew."""

import json
import os
import signal
import subprocess
import sys
import time

import psutil
import pytest

from meadow.process.children import Child
from meadow.process.forking import ForkedChild, ForkServers, start_child

pytestmark = [pytest.mark.processes, pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks")]

HEAVY = "import os\nLOADED_IN, EARLY = os.getpid(), os.environ.get('EARLY')\n"
PROGRAM = """
import json, os, sys, time
from meadow.trainer.parent_watch import die_with_parent
die_with_parent()
import heavy
facts = {"forked": heavy.LOADED_IN != os.getpid(), "early": heavy.EARLY, "late": os.environ.get("MEADOW_LATE")}
facts |= {"pid": os.getpid(), "session": os.getsid(0), "folder": os.getcwd(), "loader": heavy.LOADED_IN}
if "numpy" in sys.modules:
    from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey
    key = X25519PrivateKey.generate().private_bytes_raw().hex()
    facts["random"] = [sys.modules["numpy"].random.random(), sys.modules["random"].random(), key]
print("to the log", file=sys.stderr)
os.write(int(sys.argv[1]), json.dumps(facts).encode())
time.sleep(600) if sys.argv[2] == "stay" else sys.exit(int(sys.argv[2]))
"""


@pytest.fixture
def servers(tmp_path, monkeypatch):
    (tmp_path / "heavy.py").write_text(HEAVY)
    (tmp_path / "program.py").write_text(PROGRAM)
    monkeypatch.setenv("PYTHONPATH", f"{tmp_path}{os.pathsep}{os.environ.get('PYTHONPATH', '')}")
    with ForkServers(tmp_path / ("a long name " * 10), tmp_path / "preload.log") as servers:
        yield servers


@pytest.fixture
def start(servers, tmp_path):
    children = []

    def start(end="stay", **environment):
        ours, theirs = os.pipe()
        command = [sys.executable, tmp_path / "program.py", str(theirs), end]
        children.append(start_child(["heavy"], command, tmp_path / f"{len(children)}.log", environment, [theirs]))
        os.close(theirs)
        with os.fdopen(ours, "rb", 0) as answer:
            return children[-1], json.loads(answer.read(1000) or "null")

    yield start
    for child in children:
        child.kill()


def wait_until_gone(*processes):
    ends = time.monotonic() + 30
    for process in processes:
        while process.is_running() and not is_zombie(process):
            assert time.monotonic() < ends
            time.sleep(0.01)


def is_zombie(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_each_child_has_its_own_session_log_environment_status_and_random_numbers(
    servers, start, tmp_path, monkeypatch
):
    draws = "from cryptography.hazmat.primitives.asymmetric import x25519\nx25519.X25519PrivateKey.generate()"
    (tmp_path / "heavy.py").write_text(f"import numpy.random, random\n{draws}\n{HEAVY}")
    servers.preload(["heavy"], {"EARLY": "1"})
    monkeypatch.chdir(tmp_path)
    (first, one), (second, two) = start("3", EARLY="1", MEADOW_LATE="a"), start(EARLY="1")
    assert one.items() >= {"forked": True, "early": "1", "late": "a", "session": one["pid"]}.items()
    assert two.items() >= {"forked": True, "late": None, "folder": str(tmp_path), "loader": one["loader"]}.items()
    assert not {*one["random"]} & {*two["random"]}
    assert psutil.Process(two["pid"]).cmdline()[1] == str(tmp_path / "program.py")
    assert (first.status(30), second.status()) == (3, None)
    assert first.log.read_text() == second.log.read_text() == "to the log\n"
    second.kill()
    assert second.status() == -signal.SIGKILL and not psutil.pid_exists(two["pid"])


def test_a_child_that_needs_another_environment_for_its_imports_is_started_anew(servers, start):
    servers.preload(["heavy"], {"EARLY": "1"})
    child, facts = start(EARLY="2")
    assert isinstance(child, Child) and (facts["forked"], facts["early"]) == (False, "2")


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        ("import threading, time; threading.Thread(target=time.sleep, args=[99], daemon=True).start()", "a thread"),
        ("device = open('/dev/zero')", "opened /dev/zero"),
    ],
)
def test_nothing_is_forked_after_imports_that_leave_a_thread_or_an_open_file(servers, start, tmp_path, line, reason):
    (tmp_path / "heavy.py").write_text(f"{HEAVY}{line}\n")
    servers.preload(["heavy"], {})
    child, facts = start("5")
    assert (facts["forked"], child.status(30)) == (False, 5)
    assert reason in (tmp_path / "preload.log").read_text()


def test_an_import_that_crashes_does_so_in_the_child(servers, start, tmp_path):
    (tmp_path / "heavy.py").write_text("import os\nprint('about to crash')\nos.kill(os.getpid(), 15)")
    servers.preload(["heavy"], {})
    child, facts = start()
    assert (facts, child.status(30), child.log.read_text()) == (None, -signal.SIGTERM, "about to crash\n")


def test_a_child_that_is_killed_before_the_imports_end_never_runs(servers, start, tmp_path):
    (tmp_path / "heavy.py").write_text(f"{HEAVY}while not os.path.exists({str(tmp_path / 'go')!r}): os.sched_yield()")
    servers.preload(["heavy"], {})
    (tmp_path / "early.py").write_text("print('ran')")
    early = start_child(["heavy"], [sys.executable, tmp_path / "early.py"], tmp_path / "early.log", {})
    assert isinstance(early, ForkedChild) and early.status() is None
    early.kill()
    (tmp_path / "go").touch()
    assert start()[1]["forked"] and early.log.read_text() == ""


def test_children_carry_on_and_new_ones_start_after_the_fork_server_is_killed(servers, start):
    servers.preload(["heavy"], {})
    child, facts = start()
    (loader := psutil.Process(facts["loader"])).kill()
    wait_until_gone(loader)
    assert child.status() is None and not start()[1]["forked"]
    os.kill(facts["pid"], signal.SIGKILL)
    assert child.status(30) == -signal.SIGKILL


def test_no_fork_server_is_waited_for_while_another_holds_their_log(tmp_path, monkeypatch):
    monkeypatch.setattr("meadow.process.children.GRANDCHILD_LIMIT", 3600)
    with ForkServers(tmp_path / "sockets", tmp_path / "log") as servers:
        for module in ("json", "csv"):
            servers.preload([module], {})
    assert [server.status() for server in servers._servers.values()] == [-signal.SIGKILL] * 2


def test_no_process_outlives_a_parent_that_is_killed(servers, tmp_path):
    script = """
import pathlib, sys, time
from meadow.process.forking import ForkServers, start_child
with ForkServers(pathlib.Path("sockets"), pathlib.Path("log")) as servers:
    servers.preload(["heavy"], {})
    servers.preload(["endless"], {})
    child = start_child(["heavy"], [sys.executable, "program.py", "2", "stay"], None, {})
    time.sleep(600)
"""
    (tmp_path / "endless.py").write_text("import sys, time\nopen('loading', 'w').close()\ntime.sleep(600)")
    with subprocess.Popen([sys.executable, "-c", script], cwd=tmp_path, stderr=subprocess.PIPE) as parent:
        assert parent.stderr.readline() == b"to the log\n"
        while not (tmp_path / "loading").exists():
            time.sleep(0.01)
        descendants = psutil.Process(parent.pid).children(recursive=True)
        parent.kill()
    assert len(descendants) == 2 * 2 + 1
    wait_until_gone(*descendants)
