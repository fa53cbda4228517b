"""The axis order of each result, chosen so that later steps read memory in long contiguous runs.

A result keeps the innermost axes of its larger operand until they are summed. The labels that are
summed last then replace them. The other axes follow, with those that are summed first outermost.
"""

from nfg.runtime.arrays import Ints, Records, make_record_dtype
from nfg.runtime.jit import jitable, sort_by_key
from nfg.runtime.jit.aliases import Record

LEFT_FREE, BATCH, RIGHT_FREE, SUMMED = range(4)
"""The role of a label in a step: kept from the left operand, from both, from the right, or summed.
"""

LEG = make_record_dtype(
    label=int, dimension=int, left=int, right=int, result=int, role=int, lifetime=int
)
"""A label of one step, with its stride in each tensor. The legs of the left operand come first,
and those of each operand are ordered from its innermost axis outwards."""

TILE_ENTRIES = 64
"""The number of entries that the innermost axes should span."""
MIN_RUN_LENGTH = 8
"""The shortest run of contiguous entries that is moved as a vector."""
MAX_DEFERRED_SIZE = 1 << 12
"""The sum over a larger label is not deferred to the next step."""


@jitable
def compute_extent(legs: Records, leg_count: int, role: int) -> int:
    """Return the product of the dimensions of the legs that have `role`."""
    product = 1
    for index in range(leg_count):
        if legs[index].role == role:
            product *= legs[index].dimension
    return product


@jitable
def defer_sums(legs: Records, leg_count: int, is_parallel: bool) -> None:
    """Keep a few summed labels in a small result, for the next step to sum.

    The innermost ones let a long sum be vectorized, and the outermost let threads divide it.
    """
    width = compute_extent(legs, leg_count, LEFT_FREE) * compute_extent(legs, leg_count, BATCH)
    is_narrow, term_count = width < MIN_RUN_LENGTH, compute_extent(legs, leg_count, SUMMED)
    for index in range(2 * leg_count):
        if index < leg_count:
            leg, needs_width = legs[index], is_narrow and width < TILE_ENTRIES
        else:
            leg = legs[2 * leg_count - 1 - index]
            needs_width = is_parallel and width < 8 * TILE_ENTRIES
        max_size = MAX_DEFERRED_SIZE if width < MIN_RUN_LENGTH else 4 * TILE_ENTRIES
        if needs_width and leg.role == SUMMED and leg.dimension <= min(max_size, term_count // 16):
            leg.role = BATCH if leg.right else LEFT_FREE
            width, term_count = width * leg.dimension, term_count // leg.dimension


@jitable
def is_matrix_product(legs: Records, leg_count: int, is_unary: bool) -> bool:
    """Return whether the legs of each role merge into one axis, with no batch label innermost.

    Both operands must have the summed legs, unless the step `is_unary`.
    """
    for role in range(4):
        previous = -1
        for index in range(leg_count):
            leg = legs[index]
            if leg.role != role:
                continue
            if role == BATCH and (leg.left == 1 or leg.right == 1):
                return False
            if role == SUMMED and not (is_unary or (leg.left and leg.right)):
                return False
            if previous >= 0 and not is_adjacent(leg, legs[previous], legs[previous].dimension):
                return False
            previous = index
    return True


@jitable
def is_adjacent(leg: Record, inner: Record, size: int) -> bool:
    """Return whether the stride of `leg` is `size` times that of `inner` in both operands."""
    return leg.left == size * inner.left and leg.right == size * inner.right


@jitable
def choose_inner_legs(
    legs: Records, order: Ints, kept_count: int, keys: Ints, avoids_batch: bool
) -> int:
    """Sort the kept legs in `order` from the innermost, and return the span of the inner ones.

    With `avoids_batch`, batch labels stay outside, so that a tile is a matrix product.
    """
    sort_by_lifetime(legs, order, kept_count, keys)
    run_length, run_legs = 1, 0
    while run_length < TILE_ENTRIES and legs[run_legs].left == run_length:
        leg = legs[run_legs]
        if leg.role != LEFT_FREE and (leg.role != BATCH or avoids_batch):
            break
        run_length, run_legs = run_length * leg.dimension, run_legs + 1
    fixed_count, span, outer_key = (
        run_legs if run_length >= MIN_RUN_LENGTH else 0,
        1,
        2 * kept_count,
    )
    for index in range(kept_count):
        leg = legs[order[index]]
        keys[order[index]] = outer_key + index
        if 0 < leg.left < TILE_ENTRIES and (leg.role == LEFT_FREE or not avoids_batch):
            keys[order[index]] = order[index] - fixed_count if order[index] < fixed_count else index
            span *= leg.dimension
    for role in range(SUMMED):
        is_short = span < MIN_RUN_LENGTH * (2 if role == BATCH else 1) and not avoids_batch
        target_span = TILE_ENTRIES if role == LEFT_FREE or is_short else 0
        for index in range(kept_count):
            leg = legs[order[index]]
            if span < target_span and leg.role == role and keys[order[index]] >= outer_key:
                keys[order[index]] = index
                span *= leg.dimension
    sort_by_key(order, kept_count, keys)
    return span


@jitable
def sort_by_lifetime(legs: Records, order: Ints, kept_count: int, keys: Ints) -> int:
    """Sort the kept legs in `order` by decreasing lifetime; return the span of the inner ones."""
    for index in range(kept_count):
        leg = legs[order[index]]
        keys[order[index]] = leg.label - (leg.lifetime << 32)
    sort_by_key(order, kept_count, keys)
    span = 1
    for index in range(kept_count):
        leg = legs[order[index]]
        if span >= (MIN_RUN_LENGTH if leg.role == RIGHT_FREE else TILE_ENTRIES):
            break
        span *= leg.dimension
    return span
