"""Formatting and measurement of labels. A `str` is always literal text; only a `Formula` is TeX."""

import re
import unicodedata
from fractions import Fraction

from nfg import Scaled

MAX_TEXT_LENGTH = 40
"""Longer text is truncated, so that one name cannot dominate a picture."""
MINUS = "\N{MINUS SIGN}"

_SCRIPT = re.compile(r"[_^](\{[^{}]*\}|.)")
_ZERO_WIDTH = re.compile(r"\\(widehat|overline|hat|bar|tilde|vec|math[a-z]+)\b|[{} ]")


class Formula(str):
    r"""A label in TeX math notation. Any other string is drawn literally.

    Args:
        object: The TeX source, without dollar signs.

    Examples:
        >>> graph = NFG.from_factors([([1, 2], "x")])
        >>> print(bridges.draw(graph, labels=[bridges.Formula(r"\psi_1")]).texts[0].text)
        \psi_1
    """

    __slots__ = ()


def format_name(name: object, max_length: int = MAX_TEXT_LENGTH) -> str:
    """Return `name` as one printable line of at most `max_length` characters."""
    if isinstance(name, Formula):
        return name
    raw_text = f"({', '.join(map(str, name))})" if type(name) is tuple else str(name)
    text = "".join(x if x.isprintable() else repr(x)[1:-1] for x in raw_text[: max_length + 1])
    return text if len(text) <= max_length else text[: max_length - 1] + "…"


def format_symbol(name: object) -> str:
    """Return `format_name(name)`, with the digits of a name such as x12 as a subscript."""
    text = format_name(name)
    match = re.fullmatch("([A-Za-z])([0-9]+)", text)
    return Formula("{}_{{{}}}".format(*match.groups())) if match else text


def add_accent(label: str, accent: str) -> str | None:
    """Return `label` with the TeX `accent`, or None unless it is one letter or a `Formula`."""
    if not isinstance(label, Formula) and not re.fullmatch("[A-Za-z]", label):
        return None
    if match := re.fullmatch(r"(\\[A-Za-z]+|[A-Za-z])([_^].*)?", label):
        return Formula(rf"\{accent}{{{match[1]}}}{match[2] or ''}")
    return Formula(rf"\{ {'hat': 'widehat', 'bar': 'overline'}[accent] }{{{label}}}")


def format_number(value: object, digit_count: int = 4) -> str:
    """Return a number or a symbolic `value` as text, with the Unicode minus sign."""
    value = value.item() if hasattr(value, "item") else value
    if isinstance(value, int | Fraction) and max(map(abs, value.as_integer_ratio())) >= 10**9:
        value = Scaled.of(value)
    if isinstance(value, Scaled) and isinstance(value := value.narrow(), Scaled):
        return re.sub(rf"(\.\d{{{digit_count - 1}}})\d+", r"\1", str(value)).replace("-", MINUS)
    if isinstance(value, complex) and not value.imag:
        value = value.real
    text = f"{value:.{digit_count}g}" if isinstance(value, float | complex) else format_name(value)
    return text.replace("-", MINUS)


def is_italic(text: str) -> bool:
    """Return whether `text` is one letter, which is typeset as a mathematical variable."""
    return len(text) == 1 and text.isalpha() and not isinstance(text, Formula)


def estimate_text_width(text: str, font_size: float) -> float:
    """Return a slight overestimate of the width of `text` in Times or Computer Modern."""
    if not isinstance(text, Formula):
        return font_size * sum(map(_estimate_character_width, text))
    plain = re.sub(r"\\[a-zA-Z]+", "x", _ZERO_WIDTH.sub(lambda x: x[0] * (x[0] in "{}"), text))
    scripts = "".join(_SCRIPT.findall(plain))
    body, scripts = (re.sub("[{}]", "", part) for part in (_SCRIPT.sub("", plain), scripts))
    body_width = estimate_text_width(body, font_size) + 0.1 * font_size * len(body[1:])
    return body_width + estimate_text_width(scripts, 0.75 * font_size)


def _estimate_character_width(character: str) -> float:
    if character in " !'(),./:;I[]fijlrt|":
        return 0.36
    if character in "%@MWm…" or unicodedata.east_asian_width(character) in "WF":
        return 1.0
    return 0.53 if character != "w" and (character.islower() or character.isdigit()) else 0.76
