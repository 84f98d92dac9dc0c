"""What a pinned device refuses. The requests are an honest server's, each with one thing changed."""

import copy
import hashlib
import json
from dataclasses import replace

import numpy as np
import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from meadow.client.device import Device
from meadow.client.evaluator import Evaluator
from meadow.data.options import Reading
from meadow.data.schema import Schema
from meadow.protocol.records import WITH_NEEDS, to_records
from meadow.protocol.requests import Request
from meadow.rounds.data_plan import DataPlan
from meadow.rounds.exchange import Exchange, RunInputs
from meadow.rounds.round_task import evaluate_request, train_request
from meadow.rounds.run_config import RunConfig
from meadow.runs.definition import shared_definition
from meadow.runs.folder import RunFolder
from meadow.settings import Training
from meadow.signing.history import HISTORY, MOST_REPEATS, NOTICE, ScheduleNotice
from meadow.signing.job import unverified_job
from meadow.signing.sshsig import Signer
from meadow.trainer.wire import Packet
from meadow.user_code import read_user_code
from tests.signed import pinned_identities, sign_run

SCHEMA = Schema(input_shape=[4], eight_bit_images=False, divide_by=1, classes=[0, 1], one_hot=False, output_shape=[2])
SETTINGS = {"model": "task.py", "rounds": 8, "epochs": {1: 1, 3: 2}, "strategy": "fedprox", "keep_checkpoints": 2}
NIGHTLY, TWO_AM, DAY = {"cron": "0 2 * * *", "timezone": "UTC"}, 1_800_064_800.0, 86400


class Unstarted(Device):
    """Stops where a device would unpack the code and start a trainer."""

    def _answer(self, request, context, path, identity):
        return Packet({"accepted": True}, {})


class Server:
    def __init__(self, folder, run="one", overrides=None, **settings):
        self.run, self.folder = RunFolder(folder / run), folder
        self.run.code.mkdir(parents=True)
        (self.run.code / "task.py").write_text("def build_model(): ...")
        self.run.create(run, Training(**SETTINGS | settings), overrides=overrides or {})
        self.identity = pinned_identities(folder / "records", ["a"])["a"]
        sign_run(self.run)

    def request(self, number=None, weights=0, final=False, **parts):
        """Return the request that trains a round, as the real Exchange sends it."""
        config, inputs, sent = RunConfig(self.run), RunInputs(), {}
        inputs.add("code", read_user_code(self.run.code / "task.py").zipped())
        inputs.add("model", json.dumps(shared_definition(config.settings, SCHEMA) | {"manifest": []}).encode())
        if number:
            parts |= {"train": train_request(config, number, "a"), "stages": config.stages}
        parts |= {"evaluate": evaluate_request(config, 1, "a", final)} if number or final else {}
        request = Request(**parts, blobs={"weights": np.float32(weights).tobytes()})
        link = type("Link", (), {"send": lambda _, packets, limit: sent.update(packets)})()
        exchange = Exchange(link, inputs, config, DataPlan(config.settings, None, max), None)
        exchange._send({"a": exchange._encode(request)}, 60, (0.2, 10))
        return Packet(json.loads(json.dumps(sent["a"].header)), sent["a"].blobs)

    def refusal(self, request, kind=Unstarted, **pins):
        """Return `CODE: MESSAGE`, or "" if the request is accepted. The device is new each time, as after a restart."""
        identity = replace(self.identity, pins=self.identity.pins.model_copy(update=pins))
        header = kind(self.folder / "cache").answer(request, self.folder / "data", identity).header
        return "" if header.get("accepted") else "{code}: {message}".format(**header["error"])

    def trains(self, number, weights=0):
        return self.refusal(self.request(number, weights))

    def night(self, run, time):
        self.run.record.write_text(json.dumps(self.run.read() | {"id": run, "scheduled": time}))
        return self.trains(1)


@pytest.fixture
def server(tmp_path):
    return Server(tmp_path)


def with_key(document, path, value):
    *outer, last = path.split(".")
    inner = document = copy.deepcopy(document)
    for key in outer:
        inner = inner[key]
    inner[last] = value
    return document


def with_input(request, name, blob):
    header = with_key(request.header, f"inputs.{name}", hashlib.sha256(blob).hexdigest())
    return Packet(header, request.blobs | {name: blob})


CHANGES = {
    **{"train.epochs": 2, "train.batch_size": 1, "train.learning_rate": 9.0, "train.steps": 1, "train.seed": 1},
    **{"train.mu": 0, "train.loss_before": True, "train.time_budget": 0.01, "evaluate.steps": 1},
    **{"evaluate.batch_size": 1, "gpu.xla": True, "gpu.other": 1, "framework": "pytorch", "inputs.code": "../x"},
    **{"data.load_data_in": "../../x.py", "data.target": "values", "data.reading.holdout": 1, "data.reading.seed": 1},
    **{"data.reading.label": "secret", "data.reading.ignore": ["a"], "data.reading.encoding": "zlib"},
    **{"data.reading.revision": 1, "data.reading.released_examples": 3, "data.reading.other": 1},
    **{"data.reading.split": None, "data.reading.split.seed": 1, "data.reading.split.name": "other"},
    **{"data.reading.split.released": {"holdout": 1}, "scores": {"batch_size": 32}, "alone": []},
    **{"fingerprint": {"expected": {}}, "compression": {"kind": "int8"}, "limits": {"seconds": 0.1}},
}


def test_whatever_does_not_follow_from_the_settings_is_refused_by_its_key(server):
    honest = server.request(1)
    for key, value in CHANGES.items():
        refusal = server.refusal(Packet(with_key(honest.header, key, value), honest.blobs))
        assert refusal.startswith("changed_settings") and key.removeprefix("data.") in refusal, (key, refusal)
    assert not (server.identity.records / HISTORY).exists()
    assert server.refusal(honest) == ""


def test_every_option_of_reading_is_signed_or_comes_from_the_schema(server):
    honest, accepted = server.request(1), set()
    for key in Reading.model_fields:
        for value in (7, "text", ["text"], [2, 2, 1], True):
            header = with_key(honest.header, f"data.reading.{key}", value)
            accepted |= {key} if header != honest.header and not server.refusal(Packet(header, honest.blobs)) else set()
            (server.identity.records / HISTORY).unlink(missing_ok=True)
    assert accepted == {"image_shape", "known_inputs"}


@pytest.mark.parametrize("key, first, then", [("image_shape", [8, 8, 1], [9, 9, 1]), ("split.columns", ["a"], [])])
def test_what_comes_from_the_schema_cannot_change_within_a_run(server, key, first, then):
    header, blobs = server.request(1)
    assert server.refusal(Packet(with_key(header, f"data.reading.{key}", first), blobs)) == ""
    assert f"reading.{key}" in server.refusal(Packet(with_key(header, f"data.reading.{key}", then), blobs))


@pytest.mark.parametrize(
    "key, value",
    [
        ("privacy", None),
        ("privacy.epsilon", 30.0),
        ("privacy.clip", 9.0),
        ("train.later_rounds", []),
        ("train.chance", 0.1),
    ],
)
def test_lower_noise_is_refused(tmp_path, key, value):
    server = Server(tmp_path, privacy={"epsilon": 3}, overrides={"a": {"batch_size": 7}})
    header, blobs = server.request(1)
    assert f"changed_settings: the server asks for {key} =" in server.refusal(
        Packet(with_key(header, key, value), blobs)
    )
    assert (server.refusal(Packet(header, blobs)), header["train"]["batch_size"]) == ("", 7)


def test_only_the_signed_code_and_architecture_are_built(server):
    honest = server.request(1)
    assert server.refusal(with_input(honest, "code", b"other"), Device).startswith("other_code")
    assert server.refusal(with_input(honest, "blueprint", b"{}"), Device).startswith("other_architecture")
    assert server.refusal(with_input(honest, "model", b"["), Device).startswith("other_architecture")
    definition = json.loads(honest.blobs["model"])
    for key, value, code in [
        *[("model", "/tmp/x.py", "other_architecture"), ("framework", "pytorch", "other_architecture")],
        *[(key, "os.system", "changed_settings") for key in ("loss", "metrics", "optimizer", "code", "schema.other")],
        *[("schema.anomalies", True, "changed_settings"), ("schema.class_weights", [0, 1], "changed_settings")],
    ]:
        changed = with_input(honest, "model", json.dumps(with_key(definition, key, value)).encode())
        assert server.refusal(changed, Device).startswith(code), key
    assert not list(server.folder.glob("cache/inputs/*/files"))


def test_only_a_pinned_operators_signature_for_this_fleet_and_run_counts(server):
    header, blobs = honest = server.request(1)
    stranger = Signer.of(Ed25519PrivateKey.generate())
    edited = header["signature"] | {"job": header["signature"]["job"].replace('"rounds":8', '"rounds":9')}
    for code, refusal in {
        "unsigned": server.refusal(Packet(header | {"signature": None}, blobs)),
        "bad_signature": server.refusal(Packet(header | {"signature": edited}, blobs)),
        "unknown_operator": server.refusal(honest, operators=[stranger.public]),
        "other_fleet": server.refusal(honest, fleet="another"),
        "replayed": server.refusal(Packet(header | {"run": "two"}, blobs)),
        "not_pinned": server.refusal(honest, signed_jobs=False),
        "unsigned_graph": server.refusal(honest, Evaluator),
    }.items():
        assert refusal.startswith(f"{code}: ")
    assert "signed_jobs" in header["needs"] and to_records(honest)["meadow"]["protocol"] == WITH_NEEDS


def test_a_run_may_repeat_a_round_after_a_crash_but_not_go_on_for_ever(server):
    assert [server.trains(number) for number in (1, 2, 2, 2, 3, 5)] == [""] * 6
    assert "none of the 8 signed rounds" in server.trains(9)
    assert server.trains(3).startswith("replayed")  # before the checkpoints that the server keeps
    assert [server.trains(4), server.trains(5, weights=1)] == ["", ""]  # one of which was damaged
    assert server.trains(5, weights=2).startswith("replayed")
    assert [server.trains(6) for _ in range(MOST_REPEATS)] == [""] * MOST_REPEATS
    assert server.trains(6).startswith("replayed")


def test_a_job_ends_with_its_final_evaluation_its_resume_or_the_next_run(server, tmp_path):
    first = server.request(8)
    assert [server.refusal(each) for each in (first, *[server.request(final=True)] * 2)] == [""] * 3
    assert server.refusal(first) == "replayed: the job is replayed: the run one has finished"
    sign_run(server.run)
    assert server.trains(8) == ""
    assert "a later job" in server.refusal(first)
    assert Server(tmp_path, "two").trains(1) == ""
    assert "a later job" in server.trains(8)


def test_a_damaged_history_does_not_read_as_empty(server):
    server.trains(1)
    for content in ("", "[]", '{"format": 2}'):
        (server.identity.records / HISTORY).write_text(content)
        assert server.trains(2).startswith("damaged")


def test_a_schedules_job_serves_its_nights_in_order(server):
    sign_run(server.run, schedule=NIGHTLY, now=True)
    assert [server.night("now", TWO_AM - 77), server.night("n1", TWO_AM), server.night("n1", TWO_AM)] == [""] * 3
    assert "not a night" in server.night("n2", TWO_AM + 77)
    assert "not a night" in server.night("n2", None)
    assert "already served" in server.night("n2", TWO_AM)
    assert server.night("../n2", TWO_AM + DAY).startswith("replayed")
    assert server.night("n3", TWO_AM + 2 * DAY) == ""
    assert "already served" in server.night("n2", TWO_AM + DAY)
    assert "a later job" in server.night("n1", TWO_AM + 3 * DAY)


def test_a_schedule_ends_when_the_device_hears_of_that(server):
    def announce(**notice):
        (server.identity.records / NOTICE).write_text(ScheduleNotice(**notice).model_dump_json())

    old = sign_run(server.run, schedule=NIGHTLY, signed_at=10)
    assert server.night("n1", TWO_AM) == ""
    sign_run(server.run, schedule=NIGHTLY, signed_at=20)
    assert server.night("n2", TWO_AM + DAY) == ""
    server.run.update(signature=old)
    assert "turned off" in server.night("n3", TWO_AM + 2 * DAY)
    late = unverified_job(sign_run(server.run, schedule=NIGHTLY, signed_at=5))  # by an operator whose clock is behind
    assert "turned off" in server.night("n3", TWO_AM + 2 * DAY)
    announce(job=late.digest, signed_at=5)
    assert server.night("n3", TWO_AM + 2 * DAY) == ""
    announce(signed_at=1)
    assert "turned off" in server.night("n4", TWO_AM + 3 * DAY)
