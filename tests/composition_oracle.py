"""The oracle of test_composition.py: graphs as exact joint tables. It imports nothing from nfg."""

import decimal
import enum
import functools
import itertools
import math
import numbers
from collections import Counter
from dataclasses import dataclass, replace
from fractions import Fraction

import numpy as np

MAX_JOINT_ENTRIES = 300
MODULUS, BOUND, ENTRY_SUM = range(3)
_DECIMAL_CONTEXT = decimal.Context(prec=40)


class InapplicableError(Exception):
    """The manual does not define a step on these operands, or its joint table is too large."""


def require_applicable(condition):
    if not condition:
        raise InapplicableError


@dataclass(frozen=True, slots=True)
class Complex:
    """A complex number with rational parts."""

    real: Fraction
    imag: Fraction

    def __add__(self, other):
        return make_complex(self.real + other.real, self.imag + other.imag)

    def __mul__(self, other):
        if isinstance(other, np.ndarray):
            return NotImplemented
        return make_complex(
            self.real * other.real - self.imag * other.imag,
            self.real * other.imag + self.imag * other.real,
        )

    __radd__, __rmul__ = __add__, __mul__


def make_complex(real, imag):
    return Complex(real, imag) if imag else real


def convert_to_exact(value):
    """Return the exact value of a Python or NumPy number."""
    if isinstance(value, Complex | Fraction):
        return value
    if isinstance(value, numbers.Integral | np.bool_):
        return int(value)
    return make_complex(Fraction(float(value.real)), Fraction(float(value.imag)))


def compute_exponential(value):
    """Return exp(`value`) to 40 digits."""
    if value == -math.inf:
        return 0
    value = convert_to_exact(value)
    return Fraction(
        _DECIMAL_CONTEXT.exp(_DECIMAL_CONTEXT.divide(value.numerator, value.denominator))
    )


def compute_log_abs(value):
    if isinstance(value, Complex):
        return compute_log_abs(value.real**2 + value.imag**2) / 2
    return math.log(abs(value.numerator)) - math.log(value.denominator) if value else -math.inf


def map_entries(function, array, dtype=object):
    array = np.asarray(array)
    return np.array([function(entry) for entry in array.flat], dtype).reshape(array.shape)


def tabulate_function(function, shape):
    """Return the table of `function`, which takes a tuple of states."""
    return np.array([function(index) for index in np.ndindex(*shape)], object).reshape(shape)


def compute_permutation_sign(order):
    return math.prod(np.sign([b - a for a, b in itertools.combinations(order, 2)]).tolist())


def compute_determinant(matrix):
    return sum(
        compute_permutation_sign(order) * math.prod(map(lambda row, i: row[i], matrix, order))
        for order in itertools.permutations(range(len(matrix)))
    )


def build_characters(size):
    """Return the Fourier matrix of the cyclic group of 1, 2 or 3 elements."""
    root = Complex(Fraction(-1, 2), Fraction(math.isqrt(3 << 256), 2 << 128))
    powers = [1, root, Complex(root.real, -root.imag)] if size == 3 else [1, -1]
    return tabulate_function(lambda index: powers[math.prod(index) % size], (size, size))


@dataclass(frozen=True)
class Table:
    """Exact `weights` on the variables of `scope`.

    `logs` has one more axis, with three floats for each weight. MODULUS is the logarithm of the sum
    of the absolute values of its terms. BOUND is an upper bound of the same after transforms have
    added their terms. ENTRY_SUM is the sum of the raw entries, or NaN if a constraint is violated.
    """

    scope: tuple
    weights: np.ndarray
    logs: np.ndarray

    @classmethod
    def from_entries(cls, entries, scope, kind=None):
        """Create a table of `kind`: an `entries` argument, or "constraint" if it is structured."""
        entries = np.asarray(entries)
        if sign := {"log-weights": 1, "costs": -1}.get(kind):
            weights = map_entries(lambda entry: compute_exponential(sign * entry), entries)
        else:
            weights = map_entries(convert_to_exact, entries)
        moduli = map_entries(compute_log_abs, weights, float)
        if kind == "constraint":
            sums = np.where(moduli == 0, 0, np.nan)
        else:
            sums = map_entries(lambda x: min(max(x.real, -1e200), 1e200), weights, float)
        return cls(tuple(scope), weights, np.stack([moduli, moduli, sums], -1))

    def rename_variables(self, names):
        return replace(self, scope=tuple(names.get(name, name) for name in self.scope))

    def expand_scope(self, sizes):
        """Return the table with one axis for each variable of `sizes`, possibly of length 1."""
        grids = dict(zip(sizes, np.indices(tuple(sizes.values()), sparse=True), strict=True))
        index = (*(grids[name] for name in self.scope), ...)
        return Table(tuple(sizes), self.weights[index], self.logs[index])

    def multiply_table(self, other):
        """Return the product with a table whose scope is a subset of this one's."""
        other = other.expand_scope(dict(zip(self.scope, self.weights.shape, strict=True)))
        weights = np.asarray(self.weights * other.weights, object)
        return Table(self.scope, weights, self.logs + other.logs)

    def group_by(self, names):
        """Return `weights` and `logs` with the axes `names`, and then all others as one axis."""
        axes = [self.scope.index(name) for name in names]
        shape = [self.weights.shape[axis] for axis in axes]
        weights, logs = (np.moveaxis(x, axes, range(len(axes))) for x in (self.weights, self.logs))
        return weights.reshape(*shape, -1), logs.reshape(*shape, -1, 3)

    def sum_to(self, names):
        weights, logs = self.group_by(names)
        logs = np.logaddexp.reduce(np.where(np.isnan(logs), 0, logs), -2)
        return Table(tuple(names), np.asarray(weights.sum(-1), object), logs)


class Flag(enum.Flag):
    """Properties that a graph inherits from its operands."""

    NONE = 0
    FRACTIONS = enum.auto()
    FLOAT64 = enum.auto()
    FLOAT32 = enum.auto()
    SIGNED = enum.auto()
    """Some factor may have a negative or complex weight."""
    WIDE = enum.auto()
    """Some weight, or a product of a few, is outside the range of float64."""
    DECLARED = enum.auto()
    UNKNOWN_ENTRIES = enum.auto()
    """The raw entries are not modelled, which matters if `entries` is not declared."""
    UNKNOWN_PORTS = enum.auto()
    DUPLICATES = enum.auto()
    """The graph has more visible variables than the oracle, and they are functions of those."""
    OPAQUE = enum.auto()
    """The graph has more visible variables than the oracle, whose table is the sum over them."""
    TRANSFORMED = enum.auto()
    """A transform of the edges has added terms of both signs."""


@dataclass(eq=False)
class Anonymous:
    """A visible variable whose name nfg chooses: a copy, or an inner variable of a box."""

    is_boxed: bool = False


@dataclass(frozen=True)
class Reference:
    """A graph as the manual defines it. A box is one factor, with axes for its inner variables."""

    factors: tuple
    sizes: dict
    external: tuple
    flags: Flag = Flag.NONE
    projection: frozenset | None = None
    reserved: frozenset = frozenset()
    """Names that the graph has for variables that the oracle does not model."""

    def __post_init__(self):
        require_applicable(
            math.prod(self.sizes.values()) <= MAX_JOINT_ENTRIES and len(self.sizes) <= 14
        )

    @functools.cached_property
    def joint(self):
        shape = tuple(self.sizes.values())
        ones = Table(tuple(self.sizes), np.ones(shape, object), np.zeros((*shape, 3)))
        return functools.reduce(Table.multiply_table, self.factors, ones)

    @property
    def named(self):
        return [name for name in self.sizes if not isinstance(name, Anonymous)]

    @property
    def inner(self):
        return [name for name in self.named if name not in self.external]

    def compute_log_bound(self):
        """Return a bound on the logarithm of a term, if each factor's entries are mixed."""
        sums = [np.logaddexp.reduce(factor.logs[..., BOUND], None) for factor in self.factors]
        return sum(total for total in sums if total > -math.inf)

    def collapse_factors(self, names):
        """Return one table on `names`, whose BOUND is that of the factors that it replaces."""
        table = self.joint.sum_to(names)
        table.logs[..., ENTRY_SUM] = self.joint.group_by(names)[1][..., 0, ENTRY_SUM]
        if Flag.TRANSFORMED not in self.flags:
            table.logs[..., BOUND] = self.compute_log_bound()
        return table

    def get_shape(self, names):
        return tuple(self.sizes[name] for name in names)

    def add_flags(self, flags):
        return replace(self, flags=self.flags | flags)

    def rename_variables(self, names):
        """Rename variables. Two that get the same name become one."""
        sizes = {}
        for name, size in self.sizes.items():
            require_applicable(sizes.setdefault(names.get(name, name), size) == size)
        return replace(
            self,
            factors=tuple(factor.rename_variables(names) for factor in self.factors),
            sizes=sizes,
            external=tuple(names.get(name, name) for name in self.external),
            projection=self.projection and frozenset(names.get(x, x) for x in self.projection),
        )

    def inline_boxes(self):
        names = {name: Anonymous() for name in self.sizes if isinstance(name, Anonymous)}
        return self.rename_variables(names).add_flags(Flag.UNKNOWN_PORTS)


def merge_references(references, labels, external, shared=()):
    """Return the product of graphs whose half-edges get `labels`. An inner variable that is not in
    `shared` becomes anonymous if a label or an earlier graph has its name."""
    used_names, parts, sizes = set(itertools.chain(*labels)), [], {}
    for reference, reference_labels in zip(references, labels, strict=True):
        names = {
            name: Anonymous(getattr(name, "is_boxed", False))
            for name in reference.sizes
            if name in used_names and name not in shared
        }
        parts.append(
            reference.rename_variables(
                names | dict(zip(reference.external, reference_labels, strict=True))
            )
        )
        used_names.update(reference.sizes, reference.reserved)
        for name, size in parts[-1].sizes.items():
            require_applicable(sizes.setdefault(name, size) == size)
    projection = None
    if any(part.projection is not None for part in parts):
        require_applicable(not any(Flag.OPAQUE in part.flags for part in parts))
        counted = (part.sizes if part.projection is None else part.projection for part in parts)
        projection = frozenset().union(*counted)
    return Reference(
        tuple(factor for part in parts for factor in part.factors),
        sizes,
        tuple(external),
        functools.reduce(Flag.__or__, (part.flags for part in parts)),
        projection,
        frozenset().union(*(part.reserved for part in parts)).difference(sizes),
    )


def connect_references(references, labels):
    """Join the half-edges that get the same label."""
    counts = Counter(itertools.chain(*labels))
    require_applicable(max(counts.values(), default=0) <= 2)
    return merge_references(
        references, labels, [name for name, count in counts.items() if count == 1]
    )


def multiply_pointwise(first, second):
    shared = set()
    if not (first.external and second.external):
        shared = {x for x in first.sizes if x in second.sizes and not getattr(x, "is_boxed", False)}
        if first is second:
            require_applicable(Flag.OPAQUE not in first.flags)
        else:  # Names that nfg chose might match each other.
            require_applicable(not (_has_unknown_names(first) and _has_unknown_names(second)))
            require_applicable(
                not (first.reserved & {*second.sizes} or second.reserved & {*first.sizes})
            )
    labels = [first.external, second.external]
    return merge_references(
        [first, second], labels, dict.fromkeys(first.external + second.external), shared
    )


def _has_unknown_names(reference):
    has_copies = any(isinstance(x, Anonymous) and not x.is_boxed for x in reference.sizes)
    return has_copies or bool(reference.flags & (Flag.OPAQUE | Flag.DUPLICATES))


def make_box(reference, scope):
    """Return the graph as one factor on `scope`, with new inner variables."""
    require_applicable(reference.projection is None)
    names = {name: Anonymous(is_boxed=True) for name in reference.sizes}
    names.update(zip(reference.external, scope, strict=True))
    sizes = {names[name]: size for name, size in reference.sizes.items()}
    order = [*reference.external, *(x for x in reference.sizes if x not in reference.external)]
    factor = reference.collapse_factors(order).rename_variables(names)
    return Reference((factor,), sizes, tuple(dict.fromkeys(scope)), reference.flags)


def add_references(first, second):
    require_applicable(first.projection is None and second.projection is None)
    left, right = (reference.joint.sum_to(first.external) for reference in (first, second))
    weights = np.asarray(left.weights + right.weights, object)
    table = Table(first.external, weights, np.logaddexp(left.logs, right.logs))
    flags = (first.flags | second.flags | Flag.DECLARED) & ~(Flag.OPAQUE | Flag.DUPLICATES)
    return Reference((table,), {x: first.sizes[x] for x in first.external}, first.external, flags)


def cut_edge(reference, name, ends):
    ports = [port for factor in reference.factors for port in factor.scope if port == name]
    require_applicable(len(ports) == 2 and Flag.UNKNOWN_PORTS not in reference.flags)
    require_applicable(reference.projection is None)
    unused = iter(ends)
    factors = tuple(
        replace(factor, scope=tuple(next(unused) if x == name else x for x in factor.scope))
        for factor in reference.factors
    )
    sizes = reference.sizes | dict.fromkeys(ends, reference.sizes[name])
    del sizes[name]
    return replace(reference, factors=factors, sizes=sizes, external=(*reference.external, *ends))


def hide_variables(reference, names):
    """Sum the variables `names`, which the graph keeps with another meaning."""
    require_applicable(reference.projection is None)
    sizes = {name: size for name, size in reference.sizes.items() if name not in names}
    flags = reference.flags | Flag.OPAQUE | Flag.UNKNOWN_PORTS | Flag.UNKNOWN_ENTRIES
    factors, reserved = (reference.collapse_factors(sizes),), reference.reserved.union(names)
    return Reference(factors, sizes, reference.external, flags, None, reserved)


def transform_half_edges(reference, matrices):
    """Apply a matrix to each half-edge of `matrices`, and sum the anonymous variables."""
    reference = hide_variables(reference, reference.sizes.keys() - reference.named)
    table, sizes = reference.joint, reference.sizes
    for name, matrix in matrices.items():
        old = Anonymous()
        extended = sizes | {old: sizes[name], name: matrix.shape[1]}
        table = table.rename_variables({name: old}).expand_scope(extended)
        shape = tuple(extended.values())
        weights, logs = (
            np.broadcast_to(table.weights, shape),
            np.broadcast_to(table.logs, (*shape, 3)),
        )
        sizes = sizes | {name: matrix.shape[1]}
        product = Table(table.scope, weights, logs).multiply_table(
            Table.from_entries(matrix, (old, name))
        )
        table = product.sum_to(sizes)
    return replace(reference, factors=(table,), sizes=sizes)


def transform_edges(reference, names, log_growth):
    """Hide the edges `names`. A transform mixes their states within each factor, so that a term
    may be as large as the product of the factors' largest entries, times exp(`log_growth`)."""
    bound = log_growth + reference.compute_log_bound()
    hidden = hide_variables(reference, {*names, *(reference.sizes.keys() - reference.named)})
    [table] = hidden.factors
    table.logs[..., BOUND] = np.maximum(table.logs[..., BOUND], bound)
    return hidden.add_flags(Flag.TRANSFORMED | Flag.SIGNED)
