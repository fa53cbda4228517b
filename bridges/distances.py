"""Shortest paths in a graph, for layouts and for the order of boundary contraction."""

import numpy as np

from nfg.runtime.arrays import Floats, Ints


class ShortestPaths:
    """Shortest paths between `node_count` nodes, along edges of length 1."""

    def __init__(self, node_count: int, edges: Ints) -> None:
        from scipy import sparse

        self._csgraph = sparse.csgraph
        endpoints = np.concatenate([edges, edges[:, ::-1]]).astype(np.int32).T
        self.matrix = sparse.csr_array(
            (np.ones(endpoints.shape[1]), tuple(endpoints)), (node_count, node_count)
        )
        self.matrix.data[:] = 1
        self.components: Ints = self._csgraph.connected_components(self.matrix)[1]
        """The index of each node's connected component."""

    def compute_all_distances(self) -> Floats:
        """Return the matrix of the distances between all pairs of nodes."""
        return self._csgraph.dijkstra(self.matrix)

    def compute_source_distances(self, sources: Ints) -> Floats:
        """Return the distance from each node to the nearest of `sources`."""
        return self._csgraph.dijkstra(self.matrix, indices=sources, min_only=True)

    def compute_pivot_distances(self, pivot_count: int) -> Floats:
        """Return the distances to `pivot_count` farthest-first pivots of each component."""
        nearest = self.compute_source_distances(
            self._find_farthest_nodes(np.zeros(len(self.components)))
        )
        columns: list[Floats] = []
        for _ in range(pivot_count):
            columns.append(self.compute_source_distances(self._find_farthest_nodes(nearest)))
            nearest = np.minimum(nearest, columns[-1]) if len(columns) > 1 else columns[0]
        return np.column_stack(columns)

    def _find_farthest_nodes(self, distances: Floats) -> Ints:
        """Return the node with the largest of `distances` in each component."""
        order = np.lexsort([-distances, self.components])
        return order[np.flatnonzero(np.diff(self.components[order], prepend=-1))]
