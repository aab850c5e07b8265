"""Plain-text tables for the terminal."""

from collections.abc import Collection, Sequence


class TableText(str):
    """Text that a notebook or a prompt shows as it is, without quotes or escapes."""

    __repr__ = str.__str__


def format_table(rows: Sequence[Sequence[str]], *, left_columns: Collection[int] = (0,)) -> str:
    """Pad the cells of each column to one width, right-aligned except in `left_columns`."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    padded_rows = (
        [
            cell.ljust(widths[index]) if index in left_columns else cell.rjust(widths[index])
            for index, cell in enumerate(row)
        ]
        for row in rows
    )
    return "\n".join("  ".join(row).rstrip() for row in padded_rows)
