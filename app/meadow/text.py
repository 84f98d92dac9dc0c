"""Text from files and devices, made safe to show."""


def printable(text: str) -> str:
    """Terminals obey control characters."""
    return "".join(character if character.isprintable() else " " for character in text[:1000])
