"""Pictures of plans: the contraction tree, above a chart of the cost of each step."""

import math

import numpy as np

from bridges.drawing.charts import draw_chart
from bridges.drawing.marks import BLUE, GREY, RED, WHITE, Line, Mark, Shape, Text
from bridges.drawing.picture import Picture, arrange_column, draw_text
from bridges.drawing.text import format_number
from bridges.internals import get_plan_structure
from nfg import Plan
from nfg.planning.tree import Tree
from nfg.runtime.memory import format_bytes

MAX_NUMBERED_INPUTS = 32
"""With more inputs, their indices are not shown."""


def draw_plan(plan: Plan) -> Picture:
    """Draw a summary of `plan`, the tree of one slice, and the cost of each step."""
    tree = get_plan_structure(plan).tree
    input_count, cost = len(tree.pairs) + 1, format_number(plan.operations, 3)
    summary = f"{input_count:,} tensors, {cost} operations, {format_bytes(plan.peak_memory)}"
    summary += f", in {format_number(plan.slices)} slices like this" * (plan.slices > 1)
    pictures = [draw_text(summary), _draw_tree(plan, tree)]
    if input_count > 4:
        series = [("operations", tree.operation_counts), ("entries", tree.entry_counts)]
        size = complex(np.clip(16 * input_count - 80, 150, 330), 80)
        pictures.append(draw_chart(series, "step", "", size))
    return arrange_column(pictures)


def _draw_tree(plan: Plan, tree: Tree) -> Picture:
    """Draw `tree`. Branch width grows with the tensor's size, and red dots mark costly steps."""
    pairs, input_count = tree.pairs.tolist(), len(tree.pairs) + 1
    levels, leaf_counts = [0] * input_count, [1] * input_count
    for left, right in pairs:
        levels.append(1 + max(levels[left], levels[right]))
        leaf_counts.append(leaf_counts[left] + leaf_counts[right])
    offsets = [0] * len(levels)
    for node, (left, right) in reversed(list(enumerate(pairs, input_count))):
        offsets[left], offsets[right] = offsets[node], offsets[node] + leaf_counts[left]
    x_spacing, y_spacing = min(16, 440 / input_count), min(16, 190 / max(levels[-1], 1))
    points = [complex(x_spacing * offset) for offset in offsets[:input_count]]
    for level, (left, right) in zip(levels[input_count:], pairs, strict=True):
        points.append(complex((points[left] + points[right]).real / 2, y_spacing * level))

    min_width = min(0.6, max(x_spacing / 3, 0.15))
    size_fractions = np.log1p(tree.entry_counts) / math.log1p(max(plan.largest_tensor, 16))
    widths = [min_width] * input_count + (min_width + 2.4 * size_fractions**2).round(1).tolist()
    marks: list[Mark] = [Line([points[-1], points[-1] + 8j], False, BLUE, widths[-1])]
    cost_fractions = (tree.operation_counts * plan.slices / plan.operations).tolist()
    for node, (pair, fraction) in enumerate(zip(pairs, cost_fractions, strict=True), input_count):
        for child in pair:
            branch = [points[child], complex(points[child].real, points[node].imag), points[node]]
            marks.append(Line(branch, False, GREY if child < input_count else BLUE, widths[child]))
        if fraction >= 0.01:
            marks.append(Shape(points[node], (2 + 8 * fraction**0.5) * (1 + 1j), True, RED, WHITE))
    if input_count <= MAX_NUMBERED_INPUTS:
        marks += [Text(points[index] - 7j, str(index), 8) for index in range(input_count)]
    return Picture(marks)
