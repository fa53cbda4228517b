"""Extraction of graphs and text from the marks of a picture."""

import networkx
import numpy as np

from bridges.drawing.marks import Line, Shape
from nfg import NFG


def build_ones_graph(*scopes, external=(), size=2):
    return NFG.from_factors([(np.ones([size] * len(x)), x) for x in scopes], external)


def list_texts(picture):
    return [text.text for text in picture.texts]


def list_boxes(picture):
    return [x for x in picture.marks if isinstance(x, Shape) and not x.is_round]


def list_circles(picture):
    return [x for x in picture.marks if isinstance(x, Shape) and x.is_round]


def extract_network(picture):
    """Return the multigraph of the boxes, the free line ends and the lines in `picture`."""
    centres, network = {x.centre for x in list_boxes(picture)}, networkx.MultiGraph()
    network.add_nodes_from(centres)
    for line in picture.marks:
        if (
            isinstance(line, Line)
            and not line.layer
            and {line.points[0], line.points[-1]} & centres
        ):
            network.add_edge(line.points[0], line.points[-1], colour=line.colour)
    return network
