"""The compilation of a step list to calls of an array library.

Every tensor is flat, and the labels of a result are ordered by when they are summed, the earliest
outermost. A forward step therefore finds its summed labels outermost in both operands, and their
other labels in the order of its result, so that nothing is transposed. Adjacent labels with the
same role are merged into one axis. Only matrix products and backward steps permute their operands.
"""

import itertools
import math
from functools import cached_property
from typing import NamedTuple

import numpy as np

from nfg.backends.array_api import views
from nfg.backends.array_api.views import Layout, View, compute_row_major_layout, split_offsets
from nfg.ir.hoisting import find_persistent_steps
from nfg.ir.steps import BACKWARD, NOT_OUTPUT, VISIT, StepList
from nfg.numeric.array_namespace import ArrayNamespace
from nfg.runtime.arrays import DeviceArray, Ints

CHUNK_ENTRIES = 1 << 16
"""Products are formed at least this many at a time."""


class Operation(NamedTuple):
    """The contraction of one or two tensors, each viewed with the summed labels as axis 0."""

    views: list[View]
    is_grouped: bool
    """Whether the axes are (summed, batch, left, right), as a matrix product needs."""
    term_count: int
    entry_count: int
    chunk_terms: int
    """The number of terms to multiply at a time."""
    layouts: list[Layout]
    summed_labels: list[int]
    kept_labels: list[int]
    """The labels of the result, from the outermost."""
    sizes: list[int]
    offset_tables: dict[ArrayNamespace, list[DeviceArray]]
    """The cached arguments of a kernel on each device."""

    def get_axes(self, side: int, labels: list[int]) -> tuple[list[int], list[int]]:
        """Return the sizes of `labels`, and their strides in the operand `side`."""
        return [self.sizes[x] for x in labels], [self.layouts[side].get(x, 0) for x in labels]


class ArrayStep(NamedTuple):
    """One step of the list. A visit has no `operation`."""

    operands: list[int]
    reductions: dict[int, Operation]
    """For an operand's position, the sum over labels that the other operand lacks."""
    operation: Operation | None
    released: list[int]
    """The tensors that no later step reads."""


class ArrayExecutable:
    """The `Executable` of the array back end.

    A step with at least `min_matrix_terms` in its sum is grouped as a matrix product.
    """

    def __init__(self, steps: StepList, input_strides: Ints, min_matrix_terms: float) -> None:
        self.steps, self._input_strides = steps, input_strides
        self._min_matrix_terms, self._sizes = min_matrix_terms, steps.sizes.tolist()
        self._elimination_steps = steps.elimination_steps.tolist()
        self._max_products = max(CHUNK_ENTRIES, int(steps.steps["entry_count"].max()) // 2)
        labels, strides, one = steps.labels.tolist(), input_strides.tolist(), steps.input_count
        self._layouts: list[Layout] = []
        self.array_steps: list[ArrayStep] = []
        for index, record in enumerate(steps.tensors.tolist()):
            start, stop, _, kind, left, right, *_ = record
            if index <= one:
                self._layouts.append(
                    dict(zip(labels[start:stop], strides[start:stop], strict=True))
                )
            elif kind == VISIT:
                self.array_steps.append(ArrayStep([left, right], {}, None, []))
                self._layouts.append({})
            else:
                operands = [x for x in (left, right) if x != one] or [one]
                self._add_step(operands, set(labels[start:stop]), kind == BACKWARD)
        self.output_tensors = one + 1 + np.flatnonzero(steps.steps["output_offset"] != NOT_OUTPUT)
        self.output_labels = list(self._layouts[self.output_tensors[0]])[::-1]
        self.workspace_entries = self._schedule_releases()

    def compile_variant(self, steps: StepList) -> "ArrayExecutable":
        return ArrayExecutable(steps, self._input_strides, self._min_matrix_terms)

    @cached_property
    def strides(self) -> Ints:
        strides, labels = np.zeros_like(self.steps.labels), self.steps.labels.tolist()
        for (start, stop, *_), layout in zip(
            self.steps.tensors.tolist(), self._layouts, strict=True
        ):
            if layout:
                strides[start:stop] = [layout.get(label, 0) for label in labels[start:stop]]
        return strides

    @cached_property
    def output_indices(self) -> Ints:
        """For each output entry of a backward pass, its index in the concatenated outputs."""
        indices, start = np.empty(self.steps.output_size, np.int64), 0
        for index in self.output_tensors.tolist():
            layout, labels = self._layouts[index], self.steps.get_labels(index)[::-1]
            axes = [self._sizes[x] for x in labels], [layout.get(x, 0) for x in labels]
            offsets = np.add.outer(*split_offsets(*axes)).ravel()
            indices[self.steps.tensors["output_offset"][index] :][: len(offsets)] = start + offsets
            start += math.prod(self._sizes[x] for x in layout)
        return indices

    def _add_step(self, operands: list[int], kept: set[int], may_need_reduction: bool) -> None:
        layouts, reductions = [self._layouts[x] for x in operands], {}
        for side in range(2 if may_need_reduction and len(operands) == 2 else 0):
            if not layouts[side].keys() <= (needed := kept | layouts[1 - side].keys()):
                reductions[side], layouts[side] = self._create_operation([layouts[side]], needed)
        operation, layout = self._create_operation(layouts, kept)
        self.array_steps.append(ArrayStep(operands, reductions, operation, []))
        self._layouts.append(layout)

    def _create_operation(self, layouts: list[Layout], keep: set[int]) -> tuple[Operation, Layout]:
        """Return the operation that sums all labels but `keep`, and the layout of its result."""
        sizes, elimination_steps = self._sizes, self._elimination_steps
        labels = sorted({*layouts[0], *layouts[-1]}, key=lambda x: (elimination_steps[x], x))
        summed, kept = [x for x in labels if x not in keep], [x for x in labels if x in keep]

        def get_role(label: int) -> int:
            return (label not in layouts[-1]) + 2 * (label not in layouts[0])

        groups = [list(run) for _, run in itertools.groupby(kept, get_role)] or [[]]
        term_count, entry_count = (math.prod(sizes[x] for x in part) for part in (summed, kept))
        is_grouped = len(layouts) == 2 and term_count >= self._min_matrix_terms
        if is_grouped := is_grouped or len(groups) >= views.MAX_DEVICE_AXES:
            larger = max(layouts, key=len)  # Keeping the stored order may save a copy.
            summed.sort(key=lambda x: -larger[x])
            kept.sort(key=lambda x: -(layouts[0].get(x) or layouts[1][x]))
            groups = [[x for x in kept if get_role(x) == role] for role in range(3)]
        kept = [label for group in groups for label in group]
        operand_views = [View.from_layout(x, [summed, *groups], sizes) for x in layouts]
        counts = term_count, entry_count, max(self._max_products // entry_count, 1)
        operation = Operation(operand_views, is_grouped, *counts, layouts, summed, kept, sizes, {})
        return operation, compute_row_major_layout(kept, sizes)

    def _schedule_releases(self) -> int:
        """Release each result after its last use, and return the peak number of live entries."""
        first_result = self.steps.input_count + 1
        last_readers = {x: step for step in self.array_steps for x in step.operands}
        if self.steps.invariant_count:
            for index in find_persistent_steps(self.steps).tolist():
                del last_readers[first_result + index]
        for index, step in last_readers.items():
            if index >= first_result:
                step.released.append(index)
        entry_counts, live, peak = self.steps.tensors["entry_count"].tolist(), 0, 0
        for step in self.array_steps:
            live += step.operation.entry_count if step.operation else 0
            peak, live = max(peak, live), live - sum(entry_counts[x] for x in step.released)
        return peak
