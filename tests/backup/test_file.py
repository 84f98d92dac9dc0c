"""Writing a backup, checking it and unpacking it."""

import ast
import gzip
import inspect
import io
import os
import shutil
import subprocess
import sys
import tarfile
import zlib
from contextlib import suppress
from pathlib import Path

import pytest

from fleet.backup.save import choose_file, run_writer, save_backup
from fleet.config.sections import Fleet
from fleet.hosts.pool import HostPool
from meadow.errors import InputError, MeadowError
from meadow.files import write_bytes
from meadow.live.publications import Publication, Serving, editing_live, read_live
from meadow.live.state import ServerState
from meadow.server import backup
from meadow.server.backup import Snapshot
from meadow.server.restore import DRAFT, unpack
from meadow.settings import Training
from tests.backup.states import backed_up, inspected
from tests.meadow.rounds.scripted import Board, Run
from tests.support import ROOT, contents


def restored(content, folder, devices=("pi", "pc"), serving=None):
    folder.mkdir(exist_ok=True)
    unpack(io.BytesIO(content), str(folder), list(devices), serving or {}, [os.getuid(), os.getgid()])
    return ServerState(folder)


def put(state, name, content=b"x", mode=0o666):
    (path := state.path / name).parent.mkdir(parents=True, exist_ok=True)
    write_bytes(path, content, mode)


def described(folder):
    return {path.relative_to(folder): (path.stat().st_mode, round(path.stat().st_mtime)) for path in folder.rglob("*")}


def test_all_but_the_caches_comes_back_with_its_modes_and_times(server, tmp_path):
    kept = ["live.json", "events.jsonl", "schedule/job/inputs/code/cache/é \\\n.py", "models/a-round-1/run.json"]
    for name in kept:
        put(server, name, b'{"format": 1}')
    put(server, "webhook", b"secret", 0o600)
    (server.runs / "a/logs").mkdir(parents=True)
    for path in server.path.rglob("*"):
        os.utime(path, (1e9, 1e9))
    files, details = contents(server.path), described(server.path)
    for name in ("cache/x", "incoming/x", "models/a-round-1/exports/x", "runs/a/.draft-run.json", ".pruned-1/x"):
        put(server, name)
    for path in (server.models / "a-round-1", server.runs / "a"):
        os.utime(path, (1e9, 1e9))
    new = restored(backed_up(server), tmp_path / "new")
    assert (contents(new.path), described(new.path)) == (files, details)


def test_the_program_that_is_sent_writes_a_private_file_that_tar_and_sha256sum_accept(server, tmp_path):
    put(server, "runs/a/odd \\ name\n")
    (folder := tmp_path / "safe").mkdir()

    def watched(pieces):
        for piece in pieces:
            yield piece
            assert [(path.name[0], path.stat().st_mode & 0o777) for path in folder.iterdir()] == [(".", 0o600)]

    with HostPool(Fleet()) as pool:
        pieces = run_writer(pool.this_machine, [sys.executable, "-", str(server.path)], "it's $(mine)")
        saved = save_backup(watched(pieces), file := folder / "b.tar.gz", overwrite=False)
    assert (saved.header.fleet, sorted(saved.keys), list(folder.iterdir())) == ("it's $(mine)", ["pc", "pi"], [file])
    assert file.stat().st_mode & 0o777 == 0o600
    subprocess.run("tar -xzf b.tar.gz && sha256sum --check --strict SHA256SUMS", shell=True, cwd=folder, check=True)
    assert contents(folder / "state") == contents(server.path)


def test_the_program_needs_only_what_every_release_has():
    nodes = list(ast.walk(ast.parse(inspect.getsource(backup))))
    modules = {node.module for node in nodes if isinstance(node, ast.ImportFrom)}
    modules |= {each.name for node in nodes if isinstance(node, ast.Import) for each in node.names}
    assert {name for name in modules if name.partition(".")[0] not in sys.stdlib_module_names} == {"meadow.version"}


def test_a_failed_backup_leaves_the_earlier_file_and_no_draft(server, tmp_path):
    (folder := tmp_path / "safe").mkdir()
    (file := folder / "b").write_text("earlier")
    with pytest.raises(MeadowError, match="cut short as it arrived"):
        save_backup([backed_up(server)[:-9]], file, overwrite=True)
    with pytest.raises(InputError, match="exists"):
        save_backup([backed_up(server)], file, overwrite=False)
    (server.runs / "elsewhere").symlink_to(folder)
    with HostPool(Fleet()) as pool, pytest.raises(MeadowError, match="elsewhere is a link"):
        save_backup(run_writer(pool.this_machine, [sys.executable, "-", str(server.path)], "a"), file, overwrite=True)
    assert contents(folder) == {"b": b"earlier"}


def test_the_files_name(tmp_path):
    assert choose_file(tmp_path, Fleet(name="orchard"), False).match(f"{tmp_path}/orchard-*.backup.tar.gz")
    (tmp_path / "old").touch()
    assert choose_file(tmp_path / "old", Fleet(), overwrite=True) == tmp_path / "old"
    for file, words in {tmp_path / "old": "exists", tmp_path / "no/b": "does not exist"}.items():
        with pytest.raises(InputError, match=words):
            choose_file(file, Fleet(), overwrite=False)
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(InputError, match="not a regular file"):
        choose_file(tmp_path / "pipe", Fleet(), overwrite=True)


def test_a_cut_or_a_changed_byte_anywhere_is_refused(server, tmp_path):
    whole = backed_up(server)
    for at in [*range(10, len(whole), 97), *range(len(whole) - 8, len(whole))]:  # gzip's first ten have no checksum
        for bad in (whole[:at], whole[:at] + bytes([whole[at] ^ 255]) + whole[at + 1 :]):
            with suppress(OSError, EOFError, zlib.error):
                if gzip.decompress(bad) == gzip.decompress(whole):  # another way to write the same bytes
                    continue
            with pytest.raises(InputError):
                restored(bad, tmp_path / "new")
            assert not list((tmp_path / "new").iterdir())


def test_a_file_that_was_changed_and_compressed_again_fails_its_checksum(server, tmp_path):
    changed = gzip.decompress(backed_up(server)).replace(b"the key of pi", b"the key of PI")
    with pytest.raises(InputError, match="damaged"):
        inspected(gzip.compress(changed), tmp_path)


@pytest.mark.parametrize(
    "name, kind", [("state/../out", tarfile.REGTYPE), ("/out", tarfile.REGTYPE), ("state/a", b"2")]
)
def test_a_path_outside_the_state_or_a_link_is_refused(server, tmp_path, name, kind):
    source, output = tarfile.open(fileobj=io.BytesIO(backed_up(server))), io.BytesIO()  # noqa: SIM115
    with tarfile.open(fileobj=output, mode="w:gz") as archive:
        archive.addfile(header := source.next(), source.extractfile(header))
        member = tarfile.TarInfo(name.replace("/out", f"{tmp_path}/out") if name[0] == "/" else name)
        member.type = kind
        archive.addfile(member, io.BytesIO())
    with pytest.raises(InputError, match="damaged"):
        restored(output.getvalue(), tmp_path / "new")
    assert not list(tmp_path.rglob("out"))


@pytest.mark.parametrize(
    "content", [b"", b"name: orchard\n", gzip.compress(b"text", mtime=0), gzip.compress(bytes(10240), mtime=0)]
)
def test_another_kind_of_file_is_refused(tmp_path, content):
    with pytest.raises(InputError, match="file is not a Meadow backup"):
        inspected(content, tmp_path)


def test_a_newer_format_is_refused(server, tmp_path):
    with pytest.raises(InputError, match="has format 2"):
        inspected(backed_up(server, format=2, fleet=None), tmp_path)


def test_a_damaged_record_on_the_server_does_not_prevent_a_backup(server, tmp_path):
    server.live.write_text("{")
    assert inspected(backed_up(server), tmp_path).live is None
    assert restored(backed_up(server), tmp_path / "new", serving={"pi": {}}).live.read_text() == "{"


def test_a_state_is_never_replaced_but_an_interrupted_restore_is(server, tmp_path):
    before = contents(server.path)
    (server.path / DRAFT).mkdir()
    with pytest.raises(MeadowError, match="state already"):
        restored(backed_up(server), server.path)
    assert contents(server.path) == before
    for name in (f"{DRAFT}/tls/ca.key", "runs/half/run.json"):
        put(ServerState(tmp_path / "new"), name)
    assert contents(restored(backed_up(server), tmp_path / "new").path) == before


def test_a_device_that_was_removed_after_the_backup_is_not_let_in_again(server, tmp_path):
    assert list(contents(restored(backed_up(server), tmp_path / "new", ["pi", "late"]).roster)) == ["pi.pub"]


def test_the_server_knows_what_the_devices_serve_before_it_starts(server, tmp_path):
    with editing_live(server) as record:
        record.publish(Publication(run="then", round=1))
        record.serving = dict.fromkeys(("pi", "pc"), Serving(run="then", round=1))
    record = read_live(restored(backed_up(server), tmp_path / "new", serving={"pi": {"run": "newer", "round": 1}}))
    assert (record.live.run, record.serving["pi"].run, record.serving["pc"].run) == ("then", "newer", "then")


def test_the_state_of_meadow_0_2_comes_back_as_it_was(tmp_path):
    shutil.copytree(ROOT / "tests/stored/format-1/server", (old := ServerState(tmp_path / "old")).path)
    shutil.copytree(ROOT / "tests/stored/format-1/run", old.runs / "run")
    assert inspected(content := backed_up(old), tmp_path).runs == ["run"]
    assert (
        contents(restored(content, tmp_path / "new", ["a", "b"], {"a": {}}).path).items() >= contents(old.path).items()
    )


@pytest.mark.parametrize("nth", range(3, 11))
@pytest.mark.usefixtures("new_run")
def test_a_run_that_moves_on_in_the_middle_of_a_backup_resumes_to_the_same_weights(server, tmp_path, monkeypatch, nth):
    """Three rounds pass, and delete the checkpoints, just before the backup opens its nth file."""
    (run := Run(server.runs / "a")).path.mkdir()
    run.create("a", Training(rounds=2, grace=0.1, keep_checkpoints=2))
    run.train({"pi": Board()})
    opened, open_file = [], Path.open

    def moving_on(path, *arguments, **options):
        opened.append(path)
        if len(opened) == nth:
            run.train({"pi": Board()}, rounds=5)
        return open_file(path, *arguments, **options)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "open", moving_on)
        content = backed_up(server)
    assert run.read()["rounds_completed"] == 5
    copy = Run(restored(content, tmp_path / "new").runs / "a")
    assert copy.read()["rounds_completed"] == len(copy.read_rounds()) == copy.kept()[-1] == copy.weight()
    assert copy.train({"pi": Board()}, rounds=6).weight() == 6


def test_the_snapshot_keeps_a_file_as_it_was_and_gives_up_on_a_state_that_never_settles(server, monkeypatch):
    put(server, "events.jsonl", b"then\n")
    snapshot = Snapshot(server.path)
    put(server, "events.jsonl", b"later\n")
    assert snapshot.held["events.jsonl"].file.read() == b"then\n"
    snapshot.close()
    monkeypatch.setattr(backup, "SETTLE_LIMIT", 0.05)
    monkeypatch.setattr(backup, "_versions", lambda _: object())
    with pytest.raises(TimeoutError, match="did not stop changing"):
        Snapshot(server.path)
