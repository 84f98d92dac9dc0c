import typing

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from fleet.facts.docker_state import Container, EngineFacts, parse_engine
from fleet.facts.machine import DataState, parse_machine
from fleet.hosts.names import DEPLOYED_LABEL, DEVICE_LABEL, FORMAT_LABEL, SPEC_LABEL
from meadow import formats
from meadow.errors import MeadowError
from tests.fleet.boards import CARD, NANO, NOW, ORIN, PC, PI, THOR, XAVIER, machine

STATES = typing.get_args(DataState)
boards = st.sampled_from([PC, PC | {"cards": CARD}, PI, NANO, XAVIER, ORIN, THOR])
ids, words = st.integers(0, 2**32), st.text("abcXYZ019._-", min_size=1, max_size=8)
line = st.text(st.characters(codec="utf-8", exclude_characters="\r\n"), max_size=20)
junk = st.text(max_size=20) | st.sampled_from(["", "007", "-1", "²", "a:b", "a:b:c", "1 x", "9" * 400, "9" * 5000])


def printed(board):
    return "".join(f"\n@@{name}\n{text}\n" for name, text in board.items())


def result_or_refusal(parse, *arguments):
    try:
        return parse(*arguments)
    except MeadowError as error:
        assert error.hint
        return None


@given(boards, st.lists(ids, min_size=3, max_size=6), st.lists(ids, max_size=2), ids, ids, st.integers(-NOW, NOW))
def test_a_hosts_numbers_are_read_back(board, own, gpu_groups, kilobytes, flags, ahead):
    found = machine(
        board,
        ids=f"{own[0]}\n{own[1]}\n{' '.join(map(str, own[2:]))}",
        gpu_groups="\n".join(f"video:x:{group}:pi,ops" for group in gpu_groups),
        memory=f"MemTotal: {kilobytes:>15} kB",
        home_free=str(kilobytes + 1),
        throttled=f"throttled={flags:#x}",
        time=str(NOW + ahead),
    )
    assert (found.uid, found.gid, set(found.groups)) == (own[0], own[1], set(own[2:]))
    assert (found.memory, found.home_free) == (kilobytes * 1024, (kilobytes + 1) * 1024)
    assert (list(found.gpu_groups), found.throttled, found.clock_ahead) == (gpu_groups, flags, ahead)


@given(ids, ids, st.booleans(), st.lists(words, max_size=3), st.sampled_from(STATES), line)
def test_a_hosts_release_cards_and_data_are_read_back(major, minor, from_dpkg, cards, state, path):
    found = machine(
        NANO,
        tegra=f"{major}.{minor}.1-2022" if from_dpkg else f"# R{major} (release), REVISION: {minor}.1, GCID: 2",
        cards="\n".join(f"GPU {n}: {card} (UUID: GPU-5d0f)" for n, card in enumerate(cards)),
        data=f"{state}\n/{path}",
    )
    assert (found.l4t, list(found.cards), found.data, found.data_path) == ((major, minor), cards, state, f"/{path}")


@given(boards, st.lists(line | st.sampled_from(["@@time", "@@@@@@", "@@ids"])), st.lists(words), st.booleans())
@example(PI, [], [], True)
@example(PI, [], ["logout"], False)
def test_banners_farewells_and_crlf_change_nothing(board, banner, farewell, crlf):
    output = "\n".join(banner) + printed(board) + "\n".join(farewell)
    assert parse_machine(output.replace("\n", "\r\n") if crlf else output, NOW) == machine(board)


@pytest.mark.parametrize("board", [PC, NANO], ids=["pc", "nano"])
def test_output_cut_off_anywhere_is_refused_or_right(board):
    output = printed(board)
    for length in range(len(output)):
        assert result_or_refusal(parse_machine, output[:length], NOW) in (None, machine(board))


@given(boards, junk)
@example(PC, "")
@example(PC, "007")
@example(PC, "9" * 400)
@example(PC, "9" * 5000)
def test_junk_in_any_fact_is_refused_or_spoils_no_other(board, text):
    clean = machine(board)
    for name in board:
        if found := result_or_refusal(parse_machine, printed(board | {name: text}), NOW):
            assert found.data in STATES
            assert isinstance(found.description, str)
            assert name == "ids" or (found.uid, found.groups) == (clean.uid, clean.groups)
            assert name == "data" or found.data_path == clean.data_path


containers = st.builds(Container, words, words, words, words, st.sampled_from(["running", "exited"]), line, words)
engines = st.builds(
    EngineFacts,
    st.tuples(ids, ids, ids),
    st.sampled_from(["amd64", "arm64", "armv7l"]),
    line,
    st.frozensets(words, max_size=2),
    st.frozensets(words, max_size=3),
    st.lists(containers, max_size=2).map(lambda found: {each.name: each for each in found}),
)
ENGINE = EngineFacts(
    (26, 1, 5),
    "arm64",
    "/d",
    frozenset("r"),
    frozenset("i"),
    {"a": Container("a", "b", "i", "s", "running", "Up", "t")},
)
MISSING = object()


def answers(engine, suffix=""):
    """As Docker's API gives them."""
    info = {
        "ServerVersion": ".".join(map(str, engine.version)) + suffix,
        "Architecture": {"amd64": "x86_64", "arm64": "aarch64"}.get(engine.architecture, engine.architecture),
        "DockerRootDir": engine.root,
        "Runtimes": {name: {} for name in engine.runtimes} or None,
    }
    listed = [
        {
            "Names": [f"/{each.name}"],
            "Image": each.image,
            "State": each.state,
            "Status": each.status,
            "Labels": {
                FORMAT_LABEL: str(formats.HOST),
                DEVICE_LABEL: each.device,
                SPEC_LABEL: each.spec,
                DEPLOYED_LABEL: each.deployed,
            },
        }
        for each in engine.containers.values()
    ]
    return [info, [{"RepoTags": None}, {"RepoTags": sorted(engine.images)}], listed]


def with_each_field_as(junk, value):
    for key, entry in value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ():
        for changed in (junk, *with_each_field_as(junk, entry)):
            copy = value.copy()
            copy[key] = changed
            if changed is MISSING:
                del copy[key]
            yield copy


@given(engines, st.sampled_from(["", "+dfsg1", "-ce", "-0ubuntu1~20.04.2"]))
def test_an_engines_answers_are_read_back(engine, suffix):
    assert parse_engine(*answers(engine, suffix)) == engine


@given(junk | st.none() | st.integers() | st.floats() | st.lists(st.none() | words) | st.dictionaries(words, words))
@example(MISSING)
@example(None)
@example("junk")
def test_junk_in_any_of_an_engines_fields_is_refused_or_gives_text(junk):
    for spoilt in with_each_field_as(junk, answers(ENGINE)):
        if len(spoilt) == 3 and (found := result_or_refusal(parse_engine, *spoilt)):
            stored = [dict(vars(each)) for each in found.containers.values()]
            assert all(type(each.pop(flag)) is bool for each in stored for flag in ("is_pinned", "takes_signed_jobs"))
            fields = [text for each in stored for text in each.values()]
            texts = [found.architecture, found.root, *found.runtimes, *found.images, *fields]
            assert all(isinstance(text, str) for text in texts)
