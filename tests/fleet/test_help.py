"""Every command's help, as a terminal of 80 columns shows it."""

import re
import shlex

import pytest
import typer
from typer.testing import CliRunner

from fleet.cli import compose
from fleet.cli.main import GROUPS, app


def walk(command, path=()):
    yield " ".join(("fleet", *path)), command
    for name, child in getattr(command, "commands", {}).items():
        yield from walk(child, (*path, name))


FLEET = dict(walk(typer.main.get_command(app)))
COMMANDS = FLEET | {"compose": typer.main.get_command(compose.app)}
every_command = pytest.mark.parametrize("path", COMMANDS)


@pytest.fixture(autouse=True)
def plain_and_80_columns(monkeypatch):
    monkeypatch.setattr("typer.rich_utils.MAX_WIDTH", 80)
    monkeypatch.setattr("typer.rich_utils.FORCE_TERMINAL", False)


def help_of(path):
    top, *words = path.split()
    result = CliRunner().invoke(app if top == "fleet" else compose.app, [*words, "--help"])
    assert result.exit_code == 0, result.output
    return result.stdout


def summary_of(path):
    return COMMANDS[path].help.split("\n\n")[0]


def parse(command, arguments):
    """Return the innermost command that the arguments name. Raise if they are wrong, and run nothing."""
    while hasattr(command, "commands"):
        command, arguments = command.commands[arguments[0]], arguments[1:]
    command.make_context(command.name, [each for each in arguments if each != "--help"])
    return command


def test_every_command_is_in_a_group_and_a_newcomers_come_first():
    assert {each.rich_help_panel for each in FLEET["fleet"].commands.values()} == set(GROUPS)
    shown = help_of("fleet")
    assert re.findall(r"^╭─ (.+?) ─", shown, re.MULTILINE) == ["Options", *GROUPS]
    assert re.findall(r"^│ (\w+)", shown, re.MULTILINE)[:5] == ["local", "simulate", "lab", "init", "add"]


@pytest.mark.parametrize("path", list(FLEET)[1:])
def test_a_summary_is_listed_whole_on_one_line(path):
    parent, _, name = path.rpartition(" ")
    assert re.fullmatch(r"[A-Z].*[^.]\.", summary_of(path))
    assert re.search(rf"^│ {name} +{re.escape(summary_of(path))} +│$", help_of(parent), re.MULTILINE)


@every_command
def test_the_help_has_examples_that_parse(path):
    examples = re.findall(r"^ \$ (.+)", help_of(path), re.MULTILINE)
    assert examples
    for example in examples:
        first, *arguments = shlex.split(example, comments=True)
        if path == "compose":
            assert arguments == ["docker", "compose", "up"]
            assert parse(COMMANDS[path], shlex.split(first.removeprefix("MEADOW_ARGS="))) is COMMANDS[path]
        else:
            assert f"{first} {' '.join(arguments)} ".startswith(f"{path} ")
            assert parse(FLEET["fleet"], arguments) in FLEET.values()


@pytest.mark.parametrize("wrong", ["local --device 2", "local --devices 0", "data push", "stop now"])
def test_a_wrong_example_would_not_parse(wrong):
    with pytest.raises(Exception, match=r"No such option|not in the range|Missing|unexpected extra|source"):
        parse(FLEET["fleet"], wrong.split())


@every_command
def test_the_help_loses_no_text_and_has_no_backslash(path):
    shown, command = help_of(path), COMMANDS[path]
    assert not re.search(r"\\|…", shown)
    assert max(map(len, shown.splitlines())) <= 80
    assert set(command.help.replace("\\[", "[").splitlines()) <= {line.strip() for line in shown.splitlines()}
    unwrapped = " ".join(shown.replace("│", "").split())
    for parameter in command.params:
        assert parameter.help, f"{parameter.name} has no help"
        assert parameter.help.replace("\\[", "[") in unwrapped
        assert not isinstance(parameter.show_default, str) or f"[default: ({parameter.show_default})]" in unwrapped


@pytest.mark.parametrize(
    "path, text",
    [("fleet simulate", "[simulate] extra"), ("fleet export", "[default: final]"), ("fleet local", "[x>=1]")],
)
def test_text_in_brackets_is_shown(path, text):
    assert text in help_of(path)


@pytest.mark.parametrize("typed, meant", [("deplyo", "deploy"), ("data psh", "push"), ("lab dwn", "down")])
def test_an_unknown_command_gets_one_suggestion(typed, meant):
    result = CliRunner().invoke(app, typed.split())
    assert (result.exit_code, result.stderr.count("Did you mean"), result.stderr.count(f"'{meant}'")) == (2, 1, 1)


def test_compose_takes_no_arguments_as_a_request_to_train():
    assert COMMANDS["compose"].make_context("compose", []).params["resume"] is False
