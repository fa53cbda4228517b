"""Boundary matrix product state contraction (Verstraete and Cirac, 2004).

The state has a site for each label shared by absorbed and remaining tensors. Each layer of tensors
is absorbed exactly, and quimb then truncates the bonds. The layers and the order of the sites are
derived from shortest-path distances, so no coordinates are needed.
"""

import bisect
import itertools
import math
from collections import Counter
from collections.abc import Callable

import numpy as np

from bridges.distances import ShortestPaths
from nfg import Scaled
from nfg.runtime import clock, jit, memory
from nfg.runtime.arrays import Array, Ints
from nfg.runtime.deadline import check_deadline

type Tensor = tuple[Array, list[int]]
"""An array and its labels, which are numbered in their order along the boundary."""

PIVOT_COUNT = 12
MAX_BOND_GROWTH = 16
"""A layer is split if it would multiply a bond dimension by a larger factor."""
CUTOFF = 0.0
"""Small singular values are kept, because a later tensor may select only those."""
MIN_RELATIVE_ENTRY = 1e-140
"""A smaller entry, relative to its array's maximum, could underflow in the next product."""

_einsum: Callable[..., Array] = np.einsum  # Its type hints lack the form with lists of labels.


def partition_into_layers(tensors: list[Tensor], label_count: int) -> list[list[Tensor]]:
    """Return `tensors` in breadth-first layers, with labels renumbered along the boundary."""
    edges = [
        (label, label_count + index)
        for index, (_, labels) in enumerate(tensors)
        for label in labels
    ]
    distances = ShortestPaths(label_count + len(tensors), np.array(edges, np.int64).reshape(-1, 2))
    pivot_distances = distances.compute_pivot_distances(PIVOT_COUNT)[:label_count]
    keys = distances.components[:label_count] * (label_count + len(tensors)) + pivot_distances[
        :, 0
    ].astype(np.int64)
    depths = np.unique(keys, return_inverse=True)[1]
    ranks, label_depths = _rank_labels(pivot_distances, depths).tolist(), depths.tolist()
    layers: dict[int, list[Tensor]] = {}
    for array, labels in tensors:
        depth = max((label_depths[label] for label in labels), default=-1)
        layers.setdefault(depth, []).append((array, [ranks[label] for label in labels]))
    return [sorted(layers[depth], key=lambda x: sorted(x[1])) for depth in sorted(layers)]


def _rank_labels(pivot_distances: Array, depths: Ints) -> Ints:
    """Rank labels by the principal component of `pivot_distances` within layers."""
    sums = np.zeros((depths.max(initial=0) + 1, pivot_distances.shape[1]))
    np.add.at(sums, depths, pivot_distances)
    deviations = pivot_distances - sums[depths] / np.bincount(depths)[depths, None]
    direction = np.linalg.eigh(deviations.T @ deviations)[1][:, -1]
    return (pivot_distances @ direction).argsort(kind="stable").argsort()


class BoundaryState:
    """The product of the absorbed tensors, as a scale times a matrix product state.

    Entries below `MIN_RELATIVE_ENTRY` are clamped to it if `round_up`, and otherwise become 0. With
    positive weights and no truncation, the two results therefore bound Z.
    """

    def __init__(
        self,
        layers: list[list[Tensor]],
        max_bond: int,
        memory_limit: float | None,
        *,
        round_up: bool,
    ) -> None:
        self._max_bond, self._memory_limit, self._round_up = max_bond, memory_limit, round_up
        self.has_clamped = self.has_truncated = False
        tensors = list(itertools.chain.from_iterable(layers))
        self._remaining_uses = Counter(label for _, labels in tensors for label in labels)
        self._sizes = {x: n for a, labels in tensors for x, n in zip(labels, a.shape, strict=True)}
        self._labels: list[int] = []
        self._arrays: list[Array] = [np.ones((1, 1, 1))]
        """One array per label, and at least one, with the axes (left bond, right bond, label)."""
        self._log_scales: list[float] = []

    @property
    def value(self) -> Scaled:
        """Z, once every layer has been absorbed."""
        return Scaled.of(self._arrays[0].item()).times(Scaled.exp(math.fsum(self._log_scales)))

    def absorb_layer(self, layer: list[Tensor]) -> None:
        """Multiply by the tensors of `layer`, and sum over the labels that no later tensor has."""
        self._absorb_scaled([(self._rescale_array(array), labels) for array, labels in layer])

    def _absorb_scaled(self, layer: list[Tensor]) -> None:
        use_counts = Counter(label for _, labels in layer for label in labels)
        kept_labels = sorted(
            x for x in {*self._labels, *use_counts} if self._remaining_uses[x] > use_counts[x]
        )
        sites = self._assign_sites(layer, kept_labels)
        cut_labels = _list_cut_labels(sites, kept_labels)
        growth = max(math.prod(self._sizes[x] for x in cut if x >= 0) for cut in cut_labels)
        if len(layer) > 1 and growth > max(MAX_BOND_GROWTH, *(a.size**0.5 for a, _ in layer)):
            self._absorb_scaled(layer[::2])
            self._absorb_scaled(layer[1::2])
            return
        self._sizes.update({~index: len(array) for index, array in enumerate(self._arrays)})
        axes = list(
            zip(cut_labels, cut_labels[1:], [[x] for x in kept_labels] or [[]], strict=False)
        )
        shapes = [[math.prod(map(self._sizes.__getitem__, x)) for x in site] for site in axes]
        entry_counts = list(map(math.prod, shapes))
        memory.check_memory(16.0 * (sum(entry_counts) + 4 * max(entry_counts)), self._memory_limit)
        self._arrays = [
            self._contract_site(tensors, [*left, *right, *physical]).reshape(shape)
            for tensors, (left, right, physical), shape in zip(sites, axes, shapes, strict=True)
        ]
        self._labels = kept_labels
        self._remaining_uses.subtract(use_counts)
        if max(map(len, self._arrays)) > self._max_bond:
            self._truncate_bonds()

    def _assign_sites(self, layer: list[Tensor], kept_labels: list[int]) -> list[list[Tensor]]:
        """Assign the state's arrays and the tensors of `layer` to the nearest of `kept_labels`.

        The bond to the left of the state's k-th array has the label ~k.
        """
        sites: list[list[Tensor]] = [[] for _ in range(len(kept_labels) or 1)]
        last = len(self._arrays) - 1
        keyed_tensors: list[tuple[int, Tensor]] = []
        if not self._labels:
            keyed_tensors.append((0, (self._arrays[0].reshape(()), [])))
        for index, label in enumerate(self._labels):
            array, labels = (
                self._arrays[index],
                [~index] * (index > 0) + [~(index + 1)] * (index < last),
            )
            shape = array.shape[index == 0 : 1 + (index < last)] + array.shape[2:]
            keyed_tensors.append((label, (array.reshape(shape), [*labels, label])))
        keyed_tensors += [(sorted(x)[len(x) // 2] if x else 0, (array, x)) for array, x in layer]
        for label, tensor in sorted(keyed_tensors, key=lambda pair: pair[0]):
            sites[min(bisect.bisect_left(kept_labels, label), len(sites) - 1)].append(tensor)
        return sites

    def _contract_site(self, tensors: list[Tensor], output: list[int]) -> Array:
        """Return the product of `tensors`. A label that is repeated in `output` is a diagonal."""
        distinct = list(dict.fromkeys(output))
        remaining_uses = Counter(itertools.chain(distinct, *(labels for _, labels in tensors)))
        product, product_labels = np.ones(()), list[int]()
        for array, labels in tensors:
            check_deadline()
            remaining_uses.subtract(labels)
            axes = {
                label: axis for axis, label in enumerate(dict.fromkeys(product_labels + labels))
            }
            left, product_labels = (
                [axes[x] for x in product_labels],
                [x for x in axes if remaining_uses[x]],
            )
            entry_count = math.prod(map(self._sizes.__getitem__, product_labels))
            memory.check_memory(32.0 * entry_count, self._memory_limit)
            is_large = entry_count * array.size > 1 << 20  # Then BLAS outweighs the path search.
            right, result = [axes[x] for x in labels], [axes[x] for x in product_labels]
            product = _einsum(product, left, array, right, result, optimize=is_large)
            product = self._rescale_array(product)
        absent_labels = [label for label in distinct if label not in product_labels]
        axes = {label: axis for axis, label in enumerate(absent_labels + product_labels)}
        site = np.zeros([self._sizes[label] for label in output] or [1], product.dtype)
        view = _einsum(site, [axes[x] for x in output], [*range(len(axes))]) if output else site
        view[...] = product
        return site

    def _rescale_array(self, array: Array) -> Array:
        """Return `array` scaled to a maximum near 1, with tiny entries clamped."""
        sizes = abs(array)
        if not (largest := float(sizes.max())):
            return array
        scale, scaled = 1.0, array
        if not 1e-3 < largest < 1e3:
            scale, scaled = largest, array / largest
            self._log_scales.append(math.log(largest))
        if (
            sizes.min() / scale < MIN_RELATIVE_ENTRY
            and (is_low := (sizes > 0) & (sizes / scale < MIN_RELATIVE_ENTRY)).any()
        ):
            self.has_clamped = True
            return np.where(is_low, MIN_RELATIVE_ENTRY * self._round_up * np.sign(array), scaled)
        return scaled

    def _truncate_bonds(self) -> None:
        """Make the state left-canonical, and then truncate each bond from the right."""
        with clock.exclude_time():
            jit.load_backend()  # quimb compiles its kernels with Numba too.
            from quimb.tensor.decomp import array_split

        chain = [x.swapaxes(1, 2).copy() for x in self._arrays]  # With the label in the middle.
        for index in range(len(chain) - 1):
            check_deadline()
            site, next_site = chain[index : index + 2]
            q, _, r = array_split(site.reshape(-1, site.shape[2]), "qr", "right")
            product = self._rescale_array(r @ next_site.reshape(len(next_site), -1))
            chain[index] = q.reshape(*site.shape[:2], -1)
            chain[index + 1] = product.reshape(-1, *next_site.shape[1:])
        for index in range(len(chain) - 1, 0, -1):
            check_deadline()
            previous_site, site = chain[index - 1 : index + 1]
            self.has_truncated |= min(len(site), site[0].size) > self._max_bond
            u, _, v = array_split(
                site.reshape(len(site), -1), "svd", "left", self._max_bond, CUTOFF
            )
            product = (previous_site.reshape(-1, len(u)) @ u).reshape(*previous_site.shape[:2], -1)
            chain[index - 1 : index + 1] = product, v.reshape(-1, *site.shape[1:])
        self._arrays = [array.swapaxes(1, 2) for array in chain]


def _list_cut_labels(sites: list[list[Tensor]], kept_labels: list[int]) -> list[list[int]]:
    """Return the labels that cross each cut: before, between and after the `sites`."""
    spans: dict[int, list[int]] = {}
    for index, tensors in enumerate(sites):
        for label in itertools.chain(
            kept_labels[index : index + 1], *(labels for _, labels in tensors)
        ):
            spans.setdefault(label, [index, index])[1] = index
    cuts: list[list[int]] = [[] for _ in range(len(sites) + 1)]
    for label, (first, last) in spans.items():
        for cut in cuts[first + 1 : last + 1]:
            cut.append(label)
    return cuts
