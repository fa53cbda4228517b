"""The public function `draw`, which dispatches on the type of its subject."""

import numbers
from collections.abc import Hashable, Iterable, Mapping, Sequence
from pathlib import PurePath

from numpy.typing import ArrayLike

from bridges.drawing.circuits import draw_circuit
from bridges.drawing.convergence import draw_loop_series, draw_residuals
from bridges.drawing.equations import DrawingOptions, EquationDrawer
from bridges.drawing.picture import Picture, arrange_row, draw_text, get_picture_format
from bridges.drawing.plans import draw_plan
from bridges.drawing.reports import draw_report
from bridges.drawing.text import format_name, format_number
from bridges.formats.text import PathLike
from circuits import Circuit
from nfg import NFG, InputError, Plan, Prepared, Report, Scaled
from nfg.model.building import FactorLike, Name
from nfg.numeric.aliases import Scalar
from nfg.propagation import Loop, LoopSeries, Propagation
from nfg.transforms import Transformed

type Drawable = (
    NFG
    | Prepared
    | Transformed
    | Circuit
    | Plan
    | Report
    | Propagation
    | LoopSeries
    | Picture
    | Mapping[Name, Propagation | ArrayLike]
)


def draw(
    thing: Drawable | Sequence[Drawable | str | Scalar | Scaled],
    path: PathLike | None = None,
    *,
    labels: Mapping[int, str] | Sequence[str] = (),
    tables: Mapping[str, FactorLike] | None = None,
    names: bool | None = None,
    ports: bool | None = None,
    highlight: Iterable[Hashable] | None = None,
    loop: Loop | Iterable[int] = (),
    dual: bool = False,
) -> Picture:
    """Draw a graph, a circuit, a plan or a result.

    Args:
        thing: A graph, a sum of graphs, a circuit, a plan, a report of `verify`, a run of belief
            propagation or a loop series. A list of these, and of strings and numbers, is a row,
            such as `[left, "=", right]`. A mapping from names to runs or to residuals is one plot.
        path: A file to write, with the suffix .png, .svg, .pdf, .tikz or .tex.
        labels: The text in the box of each factor, in order or by factor index.
        tables: A mapping from a label to a table. Every factor with that table gets the label.
        names: Whether edges show their variables. By default they do in a small graph.
        ports: Whether the ports of boxes are numbered, from 1. By default they are in an equation,
            if their order matters.
        highlight: Variables whose edges are drawn in red.
        loop: A generalised loop, or row indices of `graph.edges`, to draw in red.
        dual: Whether to draw the Fourier dual beside each graph.

    Returns:
        The picture, whether or not it was written to `path`.

    Raises:
        InputError: `thing` cannot be drawn, `path` has another suffix, or an option refers to a
            factor, an edge or a variable that does not exist.
        TooLargeError: A graph has over 200,000 vertices or 400,000 edges.
        OSError: `path` cannot be written.

    Examples:
        >>> graph = NFG.from_factors([([[1, 2], [3, 4]], "xy"), ([1, 2], "y")], "x")
        >>> sorted(text.text for text in draw(graph, labels="AB").texts)
        ['A', 'B', 'x', 'y']
    """
    if path is not None:
        get_picture_format(path)
    is_row = isinstance(thing, list | tuple) and not hasattr(thing, "_fields")
    items = thing if isinstance(thing, Sequence) and is_row else [thing]
    subjects = [_unwrap_graph(item) for item in items]
    graphs = [subject for subject in subjects if isinstance(subject, NFG)]
    for parameter, value in ("labels", labels), ("loop", loop):
        if not isinstance(value, Iterable):
            raise InputError(f"{parameter} must be a collection, got {value!r}")
    if not isinstance(tables or {}, Mapping):
        raise InputError(f"tables must map labels to tables, got {type(tables).__name__}")
    factor_labels = dict(labels if isinstance(labels, Mapping) else enumerate(labels))
    loop_edges = list(loop.edges if isinstance(loop, Loop) else loop)
    factor_count = max((len(graph.kinds) for graph in graphs), default=0)
    edge_count = max((len(graph.edges) for graph in graphs if loop_edges), default=0)
    _check_indices("labels", "factor", factor_labels, factor_count)
    _check_indices("loop", "edge", loop_edges, edge_count)
    if dual and not graphs:
        raise InputError(f"dual=True requires a graph, got {type(thing).__name__}")
    options = DrawingOptions(factor_labels, tables or {}, names, ports, highlight, loop_edges)
    is_equation = "=" in (subject for subject in subjects if isinstance(subject, str))
    drawer = EquationDrawer(graphs, options, is_equation)
    pictures: list[Picture] = []
    for subject in subjects:
        if isinstance(subject, NFG):
            pictures += [drawer.draw_with_dual(subject)] if dual else drawer.draw_terms(subject)
        else:
            pictures.append(_draw_non_graph(subject, is_row))
    picture = pictures[0] if len(pictures) == 1 else arrange_row(pictures, 12)
    if path is not None:
        picture.save(path)
    return picture


def _unwrap_graph(subject: object) -> object:
    return subject.graph if isinstance(subject, Prepared | Transformed) else subject


def _check_indices(parameter: str, noun: str, indices: Iterable[object], limit: int) -> None:
    for index in indices:
        if not isinstance(index, numbers.Integral) or not 0 <= int(index) < limit:
            raise InputError(
                f"{parameter} has the {noun} index {index!r}, but the {noun} count is {limit:,}"
            )


def _draw_non_graph(subject: object, is_in_row: bool) -> Picture:
    match subject:
        case Picture():
            return subject
        case Circuit():
            return draw_circuit(subject)
        case Plan():
            return draw_plan(subject)
        case Report():
            return draw_report(subject)
        case Propagation():
            return draw_residuals({"": subject})
        case Mapping():
            return draw_residuals(subject)
        case LoopSeries():
            return draw_loop_series(subject)
        case str() if is_in_row:
            return draw_text(format_name(subject, 200), 12)
        case numbers.Number() | Scaled() if is_in_row:
            return draw_text(format_number(subject), 12)
    hint = "; read a file with bridges.read" if isinstance(subject, str | PurePath) else ""
    raise InputError(f"cannot draw {type(subject).__name__!r} objects{hint}")
