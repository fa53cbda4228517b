"""The nodes and wires of the picture of a graph, without coordinates."""

from dataclasses import dataclass, replace

import numpy as np

from nfg import NFG, TooLargeError
from nfg.model import factors
from nfg.runtime.arrays import Array, Ints

TABLE, STRUCTURED, EQUALITY, PARITY, INVERTER, TERMINAL = range(6)
"""The node types. A terminal is the free end of a half-edge."""

MAX_NODES = 200_000

_NODE_TYPES = {factors.DENSE: TABLE, factors.EQUALITY: EQUALITY, factors.PARITY: PARITY}


@dataclass(frozen=True)
class Diagram:
    """The vertices of a normal form, the terminals of its half-edges, and their wires."""

    graph: NFG
    vertices: Ints
    """The vertex index of each node. Terminals are last, with indices from `graph.vertex_count`."""
    node_types: Ints
    wires: Ints
    """Pairs of nodes: the edges, and then the half-edges."""
    edges: Ints
    """For each wire, its row index in `graph.edges`, or a higher index for a half-edge."""
    variables: Ints
    ports: Ints
    """For each end of each wire, its index among the ports of its vertex."""
    is_inverted: Array
    """For each end of each wire, whether it has a sign inverter."""
    is_dual: bool = False

    @classmethod
    def from_graph(cls, graph: NFG, omitted_factors: Ints) -> "Diagram":
        """Return the diagram of `graph` without `omitted_factors`, which must have no ports."""
        form, terminal_count = graph.normal_form, len(graph.external)
        node_count = graph.vertex_count + terminal_count
        if max(node_count, len(form.edges) // 2) > MAX_NODES:
            limit = f"{MAX_NODES:,} vertices and {2 * MAX_NODES:,} edges"
            raise TooLargeError(f"{graph!r} is too large to draw; the limit is {limit}")
        degrees = np.append(np.diff(form.starts), np.ones(terminal_count, np.int64))
        port_nodes = np.arange(node_count).repeat(degrees)
        terminal_ports = form.starts[-1] + np.arange(terminal_count)
        ports = np.vstack([form.edges, np.column_stack([form.half_edges, terminal_ports])])
        types = np.full(node_count, EQUALITY)
        types[: len(graph.kinds)], types[graph.vertex_count :] = STRUCTURED, TERMINAL
        for kind, node_type in _NODE_TYPES.items():
            types[: len(graph.kinds)][graph.kinds == kind] = node_type
        is_inverted = np.zeros(len(port_nodes), bool)
        is_inverted[: len(graph.port_parameters)] = graph.port_parameters
        # The parameter of a clause's port is 0 if its literal is negated.
        is_inverted ^= np.isin(port_nodes, np.flatnonzero(graph.kinds == factors.CLAUSE))
        variables = form.port_variables[ports[:, 0]]
        has_no_inverter = np.bincount(port_nodes, is_inverted, node_count) == 0
        is_signed = np.isin(np.arange(node_count), port_nodes[ports[_has_signs(graph)[variables]]])
        types[(types == PARITY) & (degrees == 2) & has_no_inverter & is_signed] = INVERTER
        vertices = np.delete(np.arange(node_count), omitted_factors)
        return cls(
            graph,
            vertices,
            types[vertices],
            wires=vertices.searchsorted(port_nodes[ports]),
            edges=np.arange(len(ports)),
            variables=variables,
            ports=ports - (degrees.cumsum() - degrees)[port_nodes[ports]],
            is_inverted=is_inverted[ports],
        )

    @property
    def node_count(self) -> int:
        return len(self.node_types)

    @property
    def terminals(self) -> Ints:
        return np.flatnonzero(self.node_types == TERMINAL)

    def to_dual(self) -> "Diagram":
        """Return a copy with equalities and parities swapped, and an inverter on each edge."""
        types = self.node_types.copy()
        types[self.node_types == EQUALITY] = PARITY
        types[np.isin(self.node_types, [PARITY, INVERTER])] = EQUALITY
        is_inverted = self.is_inverted & np.isin(types, [EQUALITY, PARITY])[self.wires]
        is_edge = types[self.wires[:, 1]] != TERMINAL
        is_inverted[:, 1] ^= is_edge & _has_signs(self.graph)[self.variables]
        return replace(self, node_types=types, is_inverted=is_inverted, is_dual=True)

    def remove_identity_nodes(self) -> "Diagram":
        """Return a copy in which each unsigned equality of degree 2 is a plain wire."""
        wires, ports, is_inverted = self.wires.copy(), self.ports.copy(), self.is_inverted.copy()
        has_node, has_wire = np.ones(self.node_count, bool), np.ones(len(wires), bool)
        for node in np.flatnonzero(self.node_types == EQUALITY):
            rows, sides = np.nonzero((wires == node) & has_wire[:, None])
            if len(rows) == 2 and rows[0] != rows[1] and not is_inverted[rows, sides].any():
                for array in wires, ports, is_inverted:
                    array[rows[0], sides[0]] = array[rows[1], 1 - sides[1]]
                has_node[node] = has_wire[rows[1]] = False
        return Diagram(
            self.graph,
            self.vertices[has_node],
            self.node_types[has_node],
            wires=(has_node.cumsum() - 1)[wires[has_wire]],
            edges=self.edges[has_wire],
            variables=self.variables[has_wire],
            ports=ports[has_wire],
            is_inverted=is_inverted[has_wire],
        )


def _has_signs(graph: NFG) -> Array:
    """Return, for each variable, whether negation changes any of its states."""
    has_signs = graph.sizes > 2
    for name, alphabet in graph.alphabets.items():
        has_signs[graph.numbers[name]] = not alphabet.is_binary
    return has_signs
