"""Normalisation: from a sum of products to vertices whose ports are joined in pairs.

A variable on two ports is an edge, and an external one on one port is a half-edge. Every other
variable becomes an equality vertex, which is joined to each of its ports and has its half-edge if
it is external (Forney and Vontobel, "Partition functions of normal factor graphs", 2011).
"""

from typing import NamedTuple

import numpy as np

from nfg.runtime.arrays import Ints


class NormalForm(NamedTuple):
    """The factor vertices, followed by the equality vertices that normalisation adds."""

    starts: Ints
    """Vertex v has the ports from `starts[v]` to `starts[v + 1]`."""
    port_variables: Ints
    edges: Ints
    """A row of two ports for each edge."""
    half_edges: Ints
    equalities: Ints
    """The variable of each added equality vertex."""


def build_normal_form(
    starts: Ints, port_variables: Ints, external: Ints, variable_count: int
) -> NormalForm:
    """Return the normal form of the factors with the port offsets `starts` and `port_variables`."""
    port_count = len(port_variables)
    endpoints = np.append(port_variables, external)  # A half-edge is one more endpoint.
    degrees = np.bincount(endpoints, minlength=variable_count)
    order = endpoints.argsort(kind="stable")
    has_degree_two = degrees[endpoints[order]] == 2
    equalities, equality_neighbors = np.flatnonzero(degrees != 2), order[~has_degree_two]
    equality_ports = port_count + np.arange(len(equality_neighbors))
    equality_links = np.column_stack([equality_ports, equality_neighbors])
    links = np.vstack([order[has_degree_two].reshape(-1, 2), equality_links])
    is_half_edge = links[:, 1] >= port_count
    return NormalForm(
        starts=np.append(starts, port_count + degrees[equalities].cumsum()),
        port_variables=np.append(port_variables, endpoints[equality_neighbors]),
        edges=np.sort(links[~is_half_edge], axis=1),
        half_edges=links[is_half_edge, 0][links[is_half_edge, 1].argsort()],
        equalities=equalities,
    )
