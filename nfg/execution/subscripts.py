"""The notation of `einsum`: subscripts, ellipses and broadcasting."""

from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import dataclass

from nfg.errors import InputError
from nfg.numeric.aliases import Entry

type Term = tuple[Hashable, ...]
type Equation = tuple[tuple[Term, ...], Term | None]
"""The labels of the operands, and of the output if it is explicit. They may include `...`."""
type Shapes = tuple[tuple[int, ...], ...]


@dataclass(frozen=True)
class _AnonymousLabel:
    """The label of an axis under an ellipsis, or with index 0 of a broadcast axis of size 1."""

    negative_index: int

    def __repr__(self) -> str:
        return f"axis {self.negative_index} of the ellipsis"


def parse_interleaved(arguments: Sequence[Entry]) -> Equation:
    """Return the equation of `arguments` that alternate between operands and their labels."""
    try:
        output = tuple(arguments[-1]) if len(arguments) % 2 else None
        equation = tuple(map(tuple, arguments[1::2])), output
        hash(equation)
    except TypeError:
        raise InputError("each operand must be followed by a sequence of hashable labels") from None
    return equation


def _parse_subscripts(subscripts: str, operand_count: int) -> Equation:
    def parse_term(term: str) -> Term:
        before, dots, after = term.partition("...")
        if invalid := set(before + after) & set(".,->"):
            raise InputError(f"the term {term!r} of the subscripts has a stray {min(invalid)!r}")
        return (*before, *[...] * bool(dots), *after)

    inputs, arrow, output = "".join(subscripts.split()).partition("->")
    terms = inputs.split(",") if inputs or operand_count else []
    return tuple(map(parse_term, terms)), parse_term(output) if arrow else None


def resolve_equation(
    equation: str | Equation, shapes: Shapes
) -> tuple[list[Term], Term, dict[Hashable, int]]:
    """Return a label for each axis of the operands and of the output, and each label's size."""
    if isinstance(equation, str):
        equation = _parse_subscripts(equation, len(shapes))
    terms, output = equation
    if len(terms) != len(shapes):
        raise InputError(
            f"the subscripts are for {len(terms)} operands, but there are {len(shapes)}"
        )
    inputs, sizes = _label_axes(terms, shapes)
    ellipsis_rank = sum(isinstance(label, _AnonymousLabel) for label in sizes)
    if output is None:
        output = (..., *_infer_output(terms))
    elif ellipsis_rank and ... not in output:
        raise InputError("an ellipsis stands for some axes, so the output needs one too")
    sizes[broadcast := _AnonymousLabel(0)] = 1
    inputs = [
        tuple(x if size == sizes[x] else broadcast for x, size in zip(labels, shape, strict=True))
        for labels, shape in zip(inputs, shapes, strict=True)
    ]
    return inputs, _expand_ellipsis(output, ellipsis_rank), sizes


def _label_axes(terms: tuple[Term, ...], shapes: Shapes) -> tuple[list[Term], dict[Hashable, int]]:
    """Return a label for each axis of each operand, and the size that each is broadcast to."""
    inputs = []
    sizes: dict[Hashable, tuple[int, int]] = {}  # with the index of the operand that sets each
    for index, (term, shape) in enumerate(zip(terms, shapes, strict=True)):
        labels = _expand_ellipsis(term, len(shape) - len(term) + 1)
        if len(labels) != len(shape):
            text = "".join("..." if label is ... else f"{label}," for label in term).rstrip(",")
            raise InputError(
                f"operand {index} has shape {tuple(shape)}, which does not fit [{text}]"
            )
        local_sizes: dict[Hashable, int] = {}
        for label, size in zip(labels, shape, strict=True):
            expected, source = sizes.get(label, (1, index))
            if is_repeated := local_sizes.setdefault(label, size) != size:
                expected, source = local_sizes[label], index
            if is_repeated or (size != expected and 1 not in (size, expected)):
                raise InputError(
                    f"{label!r} has size {expected} in operand {source}, "
                    f"but {size} in operand {index}"
                )
            if expected == 1:
                sizes[label] = size, index
        inputs.append(labels)
    return inputs, {label: size for label, (size, _) in sizes.items()}


def _expand_ellipsis(term: Term, axis_count: int) -> Term:
    if ... not in term:
        return term
    if term.count(...) > 1:
        raise InputError("an operand or the output may have only one ellipsis")
    index = term.index(...)
    return (*term[:index], *map(_AnonymousLabel, range(-axis_count, 0)), *term[index + 1 :])


def _infer_output(terms: tuple[Term, ...]) -> list[Hashable]:
    """Return the labels that occur once, sorted, as NumPy does for an implicit output."""
    counts = Counter(label for term in terms for label in term if label is not ...)
    labels: list[Entry] = [label for label, occurrences in counts.items() if occurrences == 1]
    try:
        return sorted(labels)
    except TypeError:
        raise InputError(f"the labels {labels} have no order, so list the output") from None
