"""A program that was written against a release keeps working."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.processes
OPTIONAL_KINDS = ("VAR_POSITIONAL", "VAR_KEYWORD")


def interface(environment, wanted):
    command = [sys.executable, "-P", Path(__file__).with_name("interface.py")]
    done = subprocess.run(
        command, input=json.dumps(wanted), env=os.environ | environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


@pytest.fixture(scope="module")
def then(release):
    return interface(release, {})


@pytest.fixture(scope="module")
def now(then):
    return interface({}, then["names"])


def takes_every_call(new, old):
    """The old parameters keep their names, places and defaults, and a new one is optional."""
    by_name = {name: (kind, has_default) for name, kind, has_default in new}
    positional = [[name for name, kind, _ in each if "POSITIONAL" in kind] for each in (new, old)]
    is_kept = all(name in by_name and by_name[name][1] >= has_default for name, _, has_default in old)
    added = by_name.keys() - {name for name, *_ in old}
    is_optional = all(by_name[name][1] or by_name[name][0] in OPTIONAL_KINDS for name in added)
    return is_kept and is_optional and positional[0][: len(positional[1])] == positional[1]


def test_the_comparison_of_signatures_finds_a_break():
    a, b, optional = (
        ["a", "POSITIONAL_OR_KEYWORD", False],
        ["b", "POSITIONAL_OR_KEYWORD", False],
        ["c", "KEYWORD_ONLY", True],
    )
    assert takes_every_call([a, b, optional], [a, b])
    assert not any(takes_every_call(new, [a, b]) for new in ([b, a], [a], [a, b, [*optional[:2], False]]))


def test_every_importable_name_remains_and_takes_the_same_arguments(then, now):
    released = [(module, name, old) for module, names in then["names"].items() for name, old in names.items()]
    assert len(released) > 1000
    assert [
        f"{module}.{name}"
        for module, name, old in released
        if name not in now["names"][module] or not takes_every_call(now["names"][module][name], old)
    ] == []


def test_every_command_and_flag_remains_and_no_new_one_is_required(then, now):
    assert "fleet data push" in then["commands"]
    for command, old in then["commands"].items():
        new = {flag: (required, count) for flags, required, count in now["commands"][command] for flag in flags}
        for flags, required, count in old:
            for flag in flags:
                assert new.pop(flag) in {(required, count), (False, count)}, f"{command} {flag}"
        assert not any(required for required, _ in new.values()), command


def test_every_config_key_remains(then, now):
    assert "rounds" in then["keys"]["Training"]
    assert {section: set(keys) - set(now["keys"][section]) for section, keys in then["keys"].items()} == {
        section: set() for section in then["keys"]
    }
