"""Text for the operator."""

NAMES_SHOWN = 12


def list_names(names: list[str]) -> str:
    more = len(names) - NAMES_SHOWN
    return ", ".join(names[:NAMES_SHOWN]) + (f" and {more} more" if more > 0 else "")


def printable(text: str) -> str:
    """Terminals obey control characters."""
    return "".join(character if character.isprintable() else " " for character in text[:1000])
