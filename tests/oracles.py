"""Brute-force reference implementations, and generators of random test problems."""

import json
import math
from pathlib import Path

import numpy as np

import nfg

SHARED_DIRECTORY = Path(__file__).parents[2] / "shared"

OPERATIONS = {
    "sum-product": (np.add, np.multiply, 1),
    "min-sum": (np.minimum, np.add, 0),
    "max-sum": (np.maximum, np.add, 0),
    "log": (np.logaddexp, np.add, 0),
}


def load_references(prefix):
    """Return the reference values of the public models under `prefix`, or {} if they are absent."""
    path = SHARED_DIRECTORY / "models" / "reference.json"
    files = json.loads(path.read_text())["files"] if path.exists() else {}
    return {name: reference for name, reference in files.items() if name.startswith(prefix)}


def compute_joint_table(factors, sizes, semiring="sum-product"):
    """Return the product of `factors`, with an axis for each variable in `sizes`."""
    _, multiply, one = OPERATIONS[semiring]
    grids = dict(zip(sizes, np.indices(list(sizes.values()), sparse=True), strict=True))
    joint = np.full(list(sizes.values()), one)
    for table, scope in factors:
        joint = multiply(joint, np.asarray(table)[(*(grids[name] for name in scope), ...)])
    return np.asarray(joint)


def contract_by_enumeration(factors, sizes, output=(), semiring="sum-product", evidence=None):
    """Return Z, with an axis for each variable in `output`, by enumerating all configurations."""
    evidence = evidence or {}
    joint = compute_joint_table(factors, sizes, semiring)
    joint = joint[(*(evidence.get(name, slice(None)) for name in sizes), ...)]
    unobserved = [name for name in sizes if name not in evidence]
    output_axes = [unobserved.index(name) for name in output if name not in evidence]
    joint = np.moveaxis(joint, output_axes, range(len(output_axes)))
    return OPERATIONS[semiring][0].reduce(
        joint.reshape(*joint.shape[: len(output_axes)], -1), axis=-1
    )


def generate_shapes(
    rng,
    max_tensor_count=6,
    max_label_count=8,
    max_rank=4,
    size_choices=(1, 2, 2, 3, 4),
    max_entry_count=2**14,
):
    """Return random input scopes (with repeated labels and scalars), an output and label sizes."""
    sizes = {}
    for label in range(max_label_count):
        size = int(rng.choice(size_choices))
        if size * math.prod(sizes.values()) <= max_entry_count:
            sizes[label] = size
    inputs = [
        tuple(rng.choice(list(sizes), rng.integers(max_rank + 1)).tolist())
        for _ in range(rng.integers(1, max_tensor_count + 1))
    ]
    inputs = [
        x if math.prod(sizes[i] for i in x) <= max_entry_count else tuple(set(x)) for x in inputs
    ]
    sizes = {label: size for label, size in sizes.items() if any(label in x for x in inputs)}
    output = rng.permutation(list(sizes))[: rng.integers(len(sizes) + 1)]
    return inputs, tuple(map(int, output)), sizes


def generate_arrays(rng, inputs, sizes, dtype=np.float64):
    def draw_array(scope):
        shape = [sizes[label] for label in scope]
        values = rng.uniform(0.2, 1.5, shape)
        if np.dtype(dtype).kind == "c":
            values = values * np.exp(1j * rng.uniform(-1, 1, shape))
        return np.asarray(values, dtype)

    return list(map(draw_array, inputs))


def list_grid_bonds(row_count, column_count):
    """Return the bonds of a square lattice."""
    horizontal = [((r, c), (r, c + 1)) for r in range(row_count) for c in range(column_count - 1)]
    return horizontal + [
        ((r, c), (r + 1, c)) for r in range(row_count - 1) for c in range(column_count)
    ]


class RandomProblem:
    """A random graph with zeros, clauses, equalities and evidence, and its joint table."""

    def __init__(self, rng, entries="weights", has_integer_weights=False, has_likelihoods=True):
        self.sizes = {name: int(rng.choice([1, 2, 2, 2, 3, 4])) for name in "abcdefghi"}
        self.grids = dict(
            zip(self.sizes, np.indices(list(self.sizes.values()), sparse=True), strict=True)
        )
        self.factors, self.tables, converted_factors = [], [], []
        for _ in range(rng.integers(9)):
            factor, table, scope = self._generate_factor(rng, has_integer_weights)
            self.factors.append((factor, scope))
            self.tables.append((table, scope))
            if factor is table and entries != "weights":
                with np.errstate(divide="ignore"):
                    factor = np.log(table) * (-1 if entries == "costs" else 1)
            converted_factors.append((factor, scope))
        external = rng.permutation(list(self.sizes))[: rng.integers(3)].tolist()
        self.graph = nfg.NFG.from_factors(
            converted_factors, external, sizes=self.sizes, entries=entries
        )
        sizes = self.sizes.items()
        self.set_evidence(
            {x: int(rng.integers(size)) for x, size in sizes if rng.random() < 0.15},
            {
                x: rng.integers(4, size=size)
                for x, size in sizes
                if rng.random() < 0.1 * has_likelihoods
            },
        )

    def _generate_factor(self, rng, has_integer_weights):
        kind, binary = rng.random(), [name for name, size in self.sizes.items() if size == 2]
        if kind < 0.3 and binary:
            scope = rng.choice(binary, rng.integers(1, 9 if kind < 0.2 else 4)).tolist()
            states, table = rng.integers(2, size=len(scope)), np.ones((2,) * len(scope), int)
            table[tuple(1 - states)] = 0
            if kind < 0.2:
                return nfg.Clause(states), table, scope
            table[:] = 0
            table.flat[[0, -1]] = 1
            return nfg.Equality(2), table, scope
        scope = rng.choice(list(self.sizes), rng.integers(5)).tolist()
        shape = [self.sizes[name] for name in scope]
        table = rng.integers(1, 4, shape) if has_integer_weights else rng.uniform(0.2, 2, shape)
        table = np.asarray(table * (rng.random(shape) > rng.choice([0, 0.1, 0.4]) * bool(scope)))
        if scope and kind > 0.85:
            table[:] = table[:1]
        return table, table, scope

    def set_evidence(self, evidence, likelihoods):
        self.evidence, self.query_arguments = (
            evidence,
            {"evidence": evidence, "likelihoods": likelihoods},
        )
        self._vectors = [(np.arange(self.sizes[x]) == state, [x]) for x, state in evidence.items()]
        self._vectors += [(weights, [x]) for x, weights in likelihoods.items()]
        self.joint = self.compute_joint_without(None)

    def compute_joint_without(self, factor):
        """Return the product of the evidence and all factors except the one at index `factor`."""
        others = [pair for index, pair in enumerate(self.tables) if index != factor]
        return compute_joint_table(others + self._vectors, self.sizes)

    def compute_marginal(self, joint, scope, add=np.add):
        table = np.zeros([self.sizes[name] for name in scope] + [1], joint.dtype)
        indices = [np.broadcast_to(self.grids[name], joint.shape) for name in scope]
        add.at(table, (*indices, np.zeros(joint.shape, int)), joint)
        return table[..., 0]

    def get_sizes(self, names):
        return {name: self.sizes[name] for name in names}

    def get_weight(self, assignment):
        return self.joint[tuple(assignment[name] for name in self.sizes)]
