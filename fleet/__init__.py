"""The operator's side: the `fleet` command."""

from meadow import aliases

aliases.install()
