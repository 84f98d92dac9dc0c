"""Plain-text tables. Unlike Rich's, they never wrap or cut a cell, so a row stays one line in a pipe."""

from collections.abc import Sequence


def table_lines(header: Sequence[str], rows: Sequence[Sequence[str]]) -> list[str]:
    """Return the header and the rows in aligned columns, or nothing if there are no rows.

    A row may be shorter than the header. Its last cell then runs on, and a column that no row reaches is left out.
    """
    if not rows:
        return []
    table = [header[: max(map(len, rows))], *rows]
    widths = [max((len(row[at]) for row in table if at < len(row) - 1), default=0) for at in range(len(header))]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in table]
