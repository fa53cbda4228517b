"""Pictures of the reports of `verify`: the verdict, above the entries that were compared."""

import textwrap

import numpy as np

from bridges.drawing.marks import AMBER, BLACK, GREEN, GREY, RED, Line, Mark, Text
from bridges.drawing.picture import Picture, arrange_column, draw_text
from bridges.drawing.text import estimate_text_width, format_name, format_number
from nfg import Report, Scaled
from nfg.runtime.arrays import Array

MAX_ROWS = 8

_VERDICTS = {
    "holds": ("The identity holds", GREEN),
    "fails": ("The identity fails", RED),
    "undecided": ("The identity is undecided", AMBER),
}


def draw_report(report: Report) -> Picture:
    """Draw the verdict of `report`, its first entries, and the entry with the largest error."""
    sides = [x if isinstance(x, Scaled) else np.asarray(x) for x in (report.left, report.right)]
    shape, worst_index = sides[0].shape, tuple((report.where or {}).values())
    worst_index = worst_index[len(worst_index) - len(shape) :]  # A block omits the leading axes.
    entry_count = int(np.prod(shape))
    offsets = range(min(entry_count, MAX_ROWS))
    indices = [tuple(map(int, np.unravel_index(offset, shape))) for offset in offsets]
    if worst_index and worst_index not in indices:
        indices[-1] = worst_index
    names = list(report.where or ())[::-1][: len(shape)][::-1]
    heading = "trial" if report.is_random else format_name(", ".join(map(str, names)))
    rows = [[heading, "left", "right"]]
    for index in indices:
        rows.append([", ".join(map(str, index)), *(_format_entry(side, index) for side in sides)])
    red_row = None if report or worst_index not in indices else indices.index(worst_index) + 1
    reason = repr(report).removeprefix(f"<Report: {report.verdict}, ").removesuffix(">")
    notes = textwrap.wrap(format_name(reason, 400), 60)
    if report.scale != 1:
        notes.append(f"left is compared with {format_number(report.scale, 7)} times right")
    title, colour = _VERDICTS[report.verdict]
    pictures = [draw_text(title, 12, colour)]
    pictures += [*(draw_text(note, 9, GREY) for note in notes), _draw_table(rows, red_row)]
    if entry_count > len(indices):
        pictures.append(draw_text(f"and {entry_count - len(indices):,} more", 9, GREY))
    return arrange_column(pictures, 4)


def _format_entry(side: Array | Scaled, index: tuple[int, ...]) -> str:
    return format_number(side[index] if side.shape or not isinstance(side, Scaled) else side, 10)


def _draw_table(rows: list[list[str]], red_row: int | None) -> Picture:
    columns = zip(*rows, strict=True)
    widths = [max(estimate_text_width(text, 9) for text in column) for column in columns]
    right_edges = np.cumsum([width and width + 14 for width in widths]).tolist()
    marks: list[Mark] = [Line([6 - 7j, right_edges[-1] + 6 - 7j], width=0.5)]
    for row_index, row in enumerate(rows):
        colour, y = RED if row_index == red_row else BLACK, -12j * row_index - 3j * (row_index > 0)
        cells = zip(right_edges, row, strict=True)
        marks += [Text(x + y, text, 9, colour, -1) for x, text in cells if text]
    return Picture(marks)
