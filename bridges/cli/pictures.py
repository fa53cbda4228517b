"""`nfg draw`."""

from argparse import ArgumentParser, BooleanOptionalAction, Namespace

import bridges
import nfg
from bridges.cli.inputs import as_graph, read_model
from bridges.cli.result import CommandResult
from bridges.formats.names import VariableNames


def add_options(parser: ArgumentParser) -> None:
    """Add the options of `nfg draw` to `parser`."""
    parser.add_argument(
        "target", metavar="OUT", help="a name that ends in .png, .svg, .pdf, .tikz or .tex"
    )
    views = ["model", "graph", "dual", "plan", "convergence"]
    parser.add_argument(
        "--show", choices=views, default="model", help="graph is a circuit's NFG (default: model)"
    )
    parser.add_argument(
        "--names", action=BooleanOptionalAction, help="label variables (default: in a small graph)"
    )
    highlight_help = "draw a variable's edges in red; may be repeated"
    parser.add_argument(
        "--highlight", action="append", default=[], metavar="NAME", help=highlight_help
    )


def run_draw(arguments: Namespace) -> CommandResult:
    """Draw a model, its dual, its plan or its convergence."""
    from bridges.drawing.picture import get_picture_format

    get_picture_format(arguments.target)
    model, show = read_model(arguments), arguments.show
    if show in ("graph", "dual") or (show == "model" and isinstance(model, nfg.NFG)):
        graph = as_graph(model)
        highlighted = list(
            dict.fromkeys(map(VariableNames(graph).resolve_variable, arguments.highlight))
        )
        picture = bridges.draw(
            graph, names=arguments.names, highlight=highlighted, dual=show == "dual"
        )
    elif arguments.highlight or arguments.names is not None:
        raise nfg.InputError("--highlight and --names apply only to a graph or its dual")
    elif show == "plan":
        picture = bridges.draw(nfg.prepare(as_graph(model)).plan)
    elif show == "convergence":
        picture = bridges.draw(nfg.propagation.belief_propagation(as_graph(model)))
    else:
        picture = bridges.draw(model)
    picture.save(arguments.target)
    width, height = round(picture.size.real), round(picture.size.imag)
    text = f"wrote a picture of {width:,} by {height:,} points to {arguments.target}"
    return CommandResult(lambda: text, {"width": width, "height": height})
