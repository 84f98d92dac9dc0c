"""Devices that come, go, fill their disks or run another version."""

from meadow.protocol.replies import Failure
from meadow.trainer.wire import Packet
from tests.meadow.rounds.scripted import Board


class Described(Board):
    """`change` gets its description, and returns its reply."""

    def __init__(self, change, **options):
        super().__init__(**options)
        self.change = change

    def answer(self, request):
        reply = super().answer(request)
        return self.change(reply) if "describe" in request.header else reply


def trained_in(run, name):
    return [line["round"] for line in run.read_rounds() if "examples" in line["devices"][name]["train"]]


def test_another_version_is_named_before_the_first_round_with_the_fix(new_run):
    old = Described(lambda reply: Packet(reply.header | {"versions": {"meadow": "0.0.1\x1b", "flwr": "1.3.0"}}, {}))
    first = new_run().train({"old": old}).notices().splitlines()[0]
    assert "old: it runs Meadow 0.0.1 , and the server" in first
    assert "Flower 1.3.0, and the server 1.42.0. Run fleet deploy" in first


def test_another_protocol_stops_a_new_run_and_is_waited_out_in_a_resumed_one(new_run):
    def refusing(reply):
        old.restarted = len(old.requests) == 1  # deploy has reached it
        return Failure("version", "it is old", "Run fleet deploy.") if len(old.requests) <= 1 else reply

    error = (
        new_run().train({"old": Described(lambda reply: Failure("version", "it is old", "Mend it."))}).read()["error"]
    )
    assert ("old: it is old" in error["message"], error["hint"]) == (True, "Mend it.")
    run, old = new_run(rounds=1).train({"old": Board()}), Described(refusing)
    assert run.train({"old": old}, rounds=2).weight() == 2


def test_a_full_disk_on_a_device_is_told_once_and_waited_out(new_run):
    full = Packet({"error": {"code": "disk", "message": "the disk is full", "hint": "Free some space there."}}, {})
    board = Described(lambda reply: full if len(board.requests) < 4 else reply)
    board.fault = lambda request, reply: full if len(board.requests) < 9 else reply
    run = new_run().train({"pi": board})
    assert (run.weight(), run.notices().count("pi: the disk is full. Free some space there.")) == (3, 2)


def test_an_absurd_amount_of_data_is_refused_by_name(new_run):
    run = new_run().train({"good": Board(), "bad": Board(step=100, examples=10**9)})
    assert (run.weight(), "Refused bad: its reply is malformed: describe.train" in run.notices()) == (3, True)


def test_a_latecomer_that_never_answers_holds_no_round_past_its_deadline(new_run):
    def wake(request, reply):
        mute.online = True
        return reply

    mute = Described(lambda reply: None, online=False)
    run = new_run(deadline=0.2).train({"a": Board(fault=wake), "mute": mute})
    assert (run.weight(), trained_in(run, "mute")) == (3, [])


def test_a_device_that_prepares_for_ever_is_left_out_at_the_limit_and_the_others_train(new_run, monkeypatch):
    monkeypatch.setattr("meadow.rounds.admission.STOPPING_TIME", 0)
    stuck = Described(lambda reply: Packet({"pending": {"done": 0}}, {}))
    run = new_run(prepare_limit=0.2).train({"a": Board(), "stuck": stuck})
    assert (run.weight(), trained_in(run, "stuck")) == (3, [])
    assert "Refused stuck: preparing the data took over 0.2 s" in run.notices()
    assert (
        new_run(prepare_limit=0.2).train({"stuck": stuck}).read()["error"]["devices"]["stuck"]["left_out"]
        == "slow_data"
    )
