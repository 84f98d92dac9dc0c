"""The Typer settings that `fleet`, its subcommands and the Compose entry point share.

A command's docstring is its help: a one-line summary, any details, and then examples. Help is Rich markup, so a
bracket before a lower-case word needs a backslash. Describe a default with `show_default`.
"""

from typing import Any

import typer
from typer.core import TyperArgument, TyperCommand
from typer.utils import get_params_from_function


class Command(TyperCommand):
    """A command that keeps its arguments' help, which Click 8.5 erases under Typer 0.20."""

    def __init__(self, name: str | None, **options: Any) -> None:
        super().__init__(name, **options)
        declared = get_params_from_function(options["callback"])
        for parameter in self.params:
            if isinstance(parameter, TyperArgument) and parameter.name:
                parameter.help = declared[parameter.name].default.help


def new_app() -> typer.Typer:
    return typer.Typer(
        add_completion=False,
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        rich_markup_mode="rich",  # only this mode lists commands in groups
        suggest_commands=False,  # Click already suggests the nearest command
    )
