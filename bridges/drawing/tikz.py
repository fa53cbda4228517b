"""TikZ output, which uses the fonts of the enclosing document."""

import unicodedata
from collections.abc import Iterator, Sequence

from bridges.drawing.marks import (
    BoundingBox,
    Line,
    Mark,
    Shape,
    Text,
    group_by_style,
    select_texts,
    translate_marks,
)
from bridges.drawing.text import MINUS, Formula, is_italic

MAX_DIMENSION = 16_000
"""Just under TeX's maximum length, in points. A larger picture is scaled down."""

_ESCAPES = {
    **{letter: "\\" + letter for letter in "#$%&_{}"},
    "\\": r"\textbackslash{}",
    "^": r"\textasciicircum{}",
    "~": r"\textasciitilde{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    '"': r"\texttt{\char34}",
    "`": r"\textasciigrave{}",
    "-": "-{}",
    "…": r"\ldots{}",
    "→": r"$\rightarrow$",
    MINUS: "$-$",
}
_GREEK = "αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΥΦΨΩ"


def _format_greek(letter: str) -> str:
    name = unicodedata.name(letter).split()[-1].replace("LAMDA", "LAMBDA")
    return f"$\\{name.title() if letter.isupper() else name.lower()}$"


_TRANSLATION = str.maketrans(_ESCAPES | {letter: _format_greek(letter) for letter in _GREEK})


def generate_tikz(
    marks: Sequence[Mark], corners: BoundingBox, *, is_document: bool
) -> Iterator[str]:
    """Yield a `tikzpicture` that needs no TikZ library, in a document if `is_document`."""
    if is_document:
        yield "\\documentclass[tikz,border=4pt]{standalone}\n\\begin{document}\n"
    size = corners[1] - corners[0]
    scale = min(1.0, MAX_DIMENSION / max(size.real, size.imag, 1))
    marks = translate_marks(marks, -corners[0])
    yield f"\\begin{{tikzpicture}}[x={scale:.3g}bp, y={scale:.3g}bp, "
    yield "line cap=round, line join=round, inner sep=0pt]\n"
    colours = {x for mark in marks for x in (mark.colour, getattr(mark, "fill", "")) if x}
    for colour in sorted(colours):
        yield f"\\definecolor{{{_format_colour(colour)}}}{{HTML}}{{{colour[1:]}}}\n"
    for group in group_by_style(marks):
        first = group[0]
        yield f"\\begin{{scope}}[draw={_format_colour(first.colour)}, "
        yield f"line width={first.width:.2f}bp"
        yield f", fill={_format_colour(first.fill)}]\n" if isinstance(first, Shape) else "]\n"
        for mark in group:
            yield f"  {_format_line(mark) if isinstance(mark, Line) else _format_shape(mark)};\n"
        yield "\\end{scope}\n"
    yield from map(_format_text, select_texts(marks))
    yield "\\end{tikzpicture}\n" + "\\end{document}\n" * is_document


def _format_colour(hex_code: str) -> str:
    return f"nfg{hex_code[1:]}"


def _format_point(point: complex) -> str:
    return f"({round(point.real, 1):g},{round(point.imag, 1):g})"


def _format_line(line: Line) -> str:
    first, *rest = map(_format_point, line.points)
    if not line.is_curve:
        return "\\draw " + " -- ".join([first, *rest])
    segments = zip(rest[::3], rest[1::3], rest[2::3], strict=True)
    return f"\\draw {first}" + "".join(" .. controls {} and {} .. {}".format(*x) for x in segments)


def _format_shape(shape: Shape) -> str:
    if shape.is_round:
        return f"\\filldraw {_format_point(shape.centre)} circle[radius={shape.size.real / 2:.3g}]"
    corner = shape.centre - shape.size / 2
    return f"\\filldraw {_format_point(corner)} rectangle +{_format_point(shape.size)}"


def _format_text(text: Text) -> str:
    content = text.text.translate(_TRANSLATION)
    if isinstance(text.text, Formula) or (is_italic(text.text) and text.text.isascii()):
        content = f"${text.text}$"
    anchor = ("base", "base west", "base east")[text.side]
    font = f"\\fontsize{{{text.size:g}}}{{{text.size:g}}}\\selectfont"
    options = f"anchor={anchor}, text={_format_colour(text.colour)}, font={font}"
    return f"\\node[{options}] at {_format_point(text.baseline)} {{{content}}};\n"
