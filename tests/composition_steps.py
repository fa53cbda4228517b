"""The random constructors and operations of test_composition.py, on a graph and on its oracle."""

import itertools
import math
import pickle
import random
from dataclasses import replace
from fractions import Fraction
from typing import NamedTuple

import composition_oracle as oracle
import numpy as np
from composition_oracle import (
    Flag,
    InapplicableError,
    Reference,
    Table,
    require_applicable,
    tabulate_function,
)

import bridges
import circuits
import nfg
from nfg import NFG, codes, diagrams, lattices, sparse, transforms

SIZES = {"a": 2, "b": 2, "c": 2, "d": 2, "p": 3, "q": 3, "u": 1}
BINARY_NAMES = "abcd"
ENTRIES = [None, None, "weights", "log-weights", "costs"]
WEIGHT_KINDS = {
    "integer": (lambda r: r.randint(1, 4), np.int64, Flag.NONE),
    "near tie": (lambda r: 10**16 + r.randint(0, 2), np.int64, Flag.NONE),
    "huge": (lambda r: r.randint(1, 3) * 10 ** r.choice([0, 20, 330]), object, Flag.WIDE),
    "fraction": (lambda r: Fraction(r.randint(1, 6), r.randint(1, 4)), object, Flag.FRACTIONS),
    "float64": (lambda r: r.uniform(0.1, 3), np.float64, Flag.FLOAT64),
    "float32": (lambda r: r.uniform(0.1, 3), np.float32, Flag.FLOAT32),
    "skewed": (lambda r: r.uniform(1, 2) * r.choice([1, 1e20]), np.float64, Flag.FLOAT64),
    "wide": (lambda r: 10 ** r.uniform(-300, 300), np.float64, Flag.FLOAT64 | Flag.WIDE),
    "signed integer": (lambda r: r.randint(-3, 4), np.int64, Flag.SIGNED),
    "signed float": (lambda r: r.uniform(-2, 3), np.float64, Flag.FLOAT64 | Flag.SIGNED),
    "complex": (lambda r: complex(r.random(), r.gauss()), complex, Flag.FLOAT64 | Flag.SIGNED),
}
"""For each kind of number: its generator, its dtype, and its flags."""
LOGARITHM_KINDS = {
    "integer": (lambda r: r.randint(-2, 2), np.int64, Flag.FLOAT64),
    "fraction": (lambda r: Fraction(r.randint(-4, 4), r.randint(1, 3)), object, Flag.FLOAT64),
    "float64": (lambda r: r.uniform(-2, 2), np.float64, Flag.FLOAT64),
    "float32": (lambda r: r.uniform(-2, 2), np.float32, Flag.FLOAT32),
    "wide": (lambda r: r.uniform(-1500, 1500), np.float64, Flag.FLOAT64 | Flag.WIDE),
    "huge": (lambda r: r.choice([-900, 0, 900]) + r.randint(0, 1), int, Flag.FLOAT64 | Flag.WIDE),
}
LEGS = {
    "network": lambda x: (~x, x),
    "likelihood": lambda x: (1 - x, x),
    "generating": lambda x: (1, x),
    "signed-likelihood": lambda x: ((1 + x) * Fraction(1, 2), (1 - x) * Fraction(1, 2)),
    "fourier-network": lambda x: ((~x + x) * Fraction(1, 2), (~x - x) * Fraction(1, 2)),
    "fourier": lambda x: (Fraction(1, 2), (1 - 2 * x) * Fraction(1, 2)),
}
"""The polynomials of states 0 and 1 in each semantics, from docs/circuits.md."""


class Pair(NamedTuple):
    graph: NFG
    reference: Reference


class Case(random.Random):
    """The random state of one case, and the log of its steps."""

    def __init__(self, seed, directory):
        super().__init__(seed)
        self.directory, self.steps = directory, []
        self.number_kinds = self.choices([*WEIGHT_KINDS, "integer", "float64", "float64"], k=2)
        self.zero_probability = self.choice([0, 0, 0.15])
        self.state_names = self.choice([None, None, ["x", "y", "z"], ["1", "2", "3"]])
        self.reference = None
        """The operand of the operation in progress."""

    def record_step(self, name, *details):
        self.steps.append((name, *details))

    def is_drawn(self, probability):
        return self.random() < probability

    def draw_subset(self, items, minimum=0, maximum=3):
        require_applicable(len(items) >= minimum)
        return self.sample(list(items), self.randint(minimum, min(maximum, len(items))))

    def draw_name(self, size):
        return self.choice([name for name in SIZES if SIZES[name] == size])

    def draw_table(self, shape, entries=None, kind=None):
        """Return an array of `entries` and its flags."""
        kind, zero = kind or self.choice(self.number_kinds), 0
        generate, dtype, flags = WEIGHT_KINDS[kind]
        if entries in ("log-weights", "costs"):
            generate, dtype, flags = LOGARITHM_KINDS.get(kind, LOGARITHM_KINDS["float64"])
            zero = math.inf if entries == "costs" else -math.inf
        probability = self.zero_probability if shape else 0
        values = [
            zero if self.is_drawn(probability) else generate(self) for _ in range(math.prod(shape))
        ]
        if zero and zero in values and np.dtype(dtype).kind == "i":
            dtype = float
        if not zero and kind not in ("integer", "fraction", "float64", "float32"):
            flags |= Flag.UNKNOWN_ENTRIES
        return np.array(values, dtype).reshape(shape), flags


def draw_code(case, field, length):
    """Return a linear code and its indicator table."""
    rows = np.array([case.choices(range(field), k=length) for _ in range(case.randint(1, 2))])
    if case.is_drawn(0.5):
        table = tabulate_function(
            lambda word: int(not (rows @ word % field).any()), [field] * length
        )
        return nfg.LinearCode(checks=rows, field=field), table
    words = {tuple(x @ rows % field) for x in itertools.product(range(field), repeat=len(rows))}
    table = tabulate_function(lambda word: int(word in words), [field] * length)
    return nfg.LinearCode(generator=rows, field=field), table


def draw_constraint(case, sizes):
    """Return a structured factor, its scope and its indicator table."""
    size = case.choice(list(sizes.values()))
    scope = case.choices([name for name in sizes if sizes[name] == size], k=case.randint(1, 3))
    shape, signs = [size] * len(scope), np.array(case.choices([1, 1, -1], k=len(scope)))
    kind = case.choice(["Equality", "Parity", "LinearCode", "Clause"][: {1: 2, 2: 4, 3: 3}[size]])
    if kind == "Equality":
        factor = nfg.Equality(size, signs.tolist())
        table = tabulate_function(lambda index: int(len(set(signs * index % size)) == 1), shape)
    elif kind == "Parity":
        factor = nfg.Parity(size, signs.tolist())
        table = tabulate_function(lambda index: int(signs @ index % size == 0), shape)
    elif kind == "Clause":
        factor = nfg.Clause(states := case.choices([0, 1], k=len(scope)))
        table = tabulate_function(lambda index: int(np.equal(index, states).any()), shape)
    else:
        factor, table = draw_code(case, size, len(scope))
    case.record_step(kind, table.tolist())
    return factor, scope, table


def build_from_factors(case, external_sizes=None, boxes=()):
    """Build a graph with half-edges `external_sizes`. `boxes` has a pair and a scope for each."""
    sizes = {name: SIZES[name] for name in case.draw_subset(SIZES, 1, 2 if boxes else 3)}
    sizes.update(external_sizes or {})
    sizes.update((name, SIZES[name]) for _, scope in boxes for name in scope)
    entries, factors, tables = case.choice(ENTRIES), [], []
    flags, inner_sizes = Flag.DECLARED if entries else Flag.NONE, {}
    flags |= Flag.FLOAT64 if entries in ("log-weights", "costs") else Flag.NONE
    for pair, scope in boxes:
        box = oracle.make_box(pair.reference, scope)
        factors.append((pair.graph, scope))
        tables += box.factors
        flags, inner_sizes = flags | box.flags, inner_sizes | box.sizes
    for _ in range(case.randint(0 if boxes else 1, 2 if boxes else 3)):
        scope = case.choices(list(sizes), k=case.choice([0, 1, 1, 2, 2, 2, 3]))
        shape = [sizes[name] for name in scope]
        if case.is_drawn(0.2):
            (factor, scope, table), kind = draw_constraint(case, sizes), "constraint"
        elif scope and case.is_drawn(0.1):
            (table, table_flags), kind = case.draw_table(shape), "weights"
            factor = sparse.Sparse(np.nonzero(table), table[np.nonzero(table)], shape)
            flags |= table_flags | Flag.DECLARED
            case.record_step("Sparse", table)
        else:
            (table, table_flags), kind = case.draw_table(shape, entries), entries
            factor, flags = table, flags | table_flags
        factors.append((factor, scope))
        tables.append(Table.from_entries(table, scope, kind))
    external, options = external_sizes, {"sizes": sizes, "entries": entries}
    if external is None:
        external = case.draw_subset(sizes)
        if case.is_drawn(0.06) and not boxes:
            options["projection"] = case.draw_subset(sizes, 1)
    if case.state_names:
        options["states"] = {x: case.state_names[: sizes[x]] for x in case.draw_subset(sizes)}
    projection = frozenset(options["projection"]) if "projection" in options else None
    reference = Reference(tuple(tables), sizes | inner_sizes, tuple(external), flags, projection)
    case.record_step("from_factors", factors, tuple(external), options)
    if boxes or not case.is_drawn(0.1) or not all(type(x) is np.ndarray for x, _ in factors):
        return Pair(NFG.from_factors(factors, external, **options), reference)
    case.record_step("with_values", "on tables of ones")
    graph = NFG.from_factors([(np.ones(x.shape), y) for x, y in factors], external, **options)
    is_object = any(table.dtype == object for table, _ in factors)
    values = np.concatenate(
        [x.ravel().astype(object if is_object else x.dtype) for x, _ in factors]
    )
    return Pair(graph.with_values(values), reference)


def make_reference(factors, external, flags, kind=None):
    sizes = {x: n for table, scope in factors for x, n in zip(scope, np.shape(table), strict=True)}
    tables = tuple(Table.from_entries(table, scope, kind) for table, scope in factors)
    return Reference(tables, sizes, tuple(external), flags)


def build_lattice(case):
    size = case.choice([2, 2, 3])
    names = [name for name in SIZES if SIZES[name] == size]
    bonds = [tuple(case.choices(names, k=2)) for _ in range(case.randint(1, 3))]
    is_wide = "wide" in case.number_kinds
    coupling, field = case.uniform(-1, 1) * (900 if is_wide else 1), case.choice([0, 0.25])
    if size == 2 and case.is_drawn(0.7):
        case.record_step("ising", bonds, coupling, field)
        graph, bond = lattices.ising(bonds, coupling, field), 2 * np.eye(2) - 1
    else:
        case.record_step("potts", bonds, size, coupling, field)
        graph, bond = lattices.potts(bonds, size, coupling, field), np.eye(size)
    factors = [(coupling * bond, scope) for scope in bonds]
    sites = dict.fromkeys(itertools.chain(*bonds))
    factors += [(field * bond[0], [site]) for site in sites if field]
    flags = Flag.FLOAT64 | Flag.DECLARED | (Flag.WIDE if is_wide else Flag.NONE)
    pair = Pair(graph, make_reference(factors, (), flags, "log-weights"))
    return apply_tap(case, pair) if case.is_drawn(0.7) else pair


def build_diagram(case):
    name = case.choice(["vertex", "delta", "levi_civita", "symmetriser", "trace", "dot"])
    size, kind = case.choice([2, 2, 3]), None
    (first, flags), (second, more_flags) = (case.draw_table((size, size)) for _ in range(2))
    arguments, external, flags = [first, second], (0, 1), flags | more_flags
    if name == "vertex":
        arguments, factors = [first], [(first, (0, 1))]
    elif name == "trace":
        factors, external = [(first, (0, 1)), (second, (1, 0))], ()
    elif name == "dot":
        factors = [(first, (0, "sum")), (second, ("sum", 1))]
    elif name == "delta":
        arguments, flags, kind = [size], Flag.NONE, "constraint"
        factors = [(np.eye(size, dtype=int), external)]
    elif name == "levi_civita":
        arguments, flags, external = [size], Flag.SIGNED, range(size)
        factors = [(tabulate_function(oracle.compute_permutation_sign, [size] * size), external)]
    else:
        arguments, flags, external = [2, 2], Flag.DECLARED, range(4)
        table = tabulate_function(lambda x: (x[:2] == x[2:]) + (x[:2] == x[:1:-1]), [2] * 4)
        factors = [(table, external)]
    case.record_step(name, *arguments)
    return Pair(getattr(diagrams, name)(*arguments), make_reference(factors, external, flags, kind))


def build_code(case):
    field, name = case.choice([2, 2, 3]), case.choice(["tanner_graph", "trellis"])
    code, table = draw_code(case, field, case.randint(2, 5 - field))
    case.record_step(name, table.tolist())
    flags = Flag.UNKNOWN_PORTS | (Flag.DUPLICATES if name == "trellis" else Flag.NONE)
    reference = make_reference([(table, range(table.ndim))], range(table.ndim), flags, "constraint")
    return Pair(getattr(codes, name)(code), reference.add_flags(Flag.UNKNOWN_ENTRIES))


def draw_expression(case, legs, kind):
    """Return a smooth, decomposable polynomial in `legs`, its weights by states, and their text."""
    names = list(legs)
    shape = [len(legs[name]) for name in names]
    if len(names) == 1:
        table, _ = case.draw_table(shape, kind=kind)
        if case.is_drawn(0.3):
            table[case.randrange(len(table))] = 0
        terms = zip(table.tolist(), legs[names[0]], strict=True)
        expression = sum(weight * leg for weight, leg in terms)
        leaf = Table.from_entries(table, names)
        # A flat circuit has a table [1, weight] for each weight, whose entries a transform mixes.
        leaf.logs[..., oracle.BOUND] = np.logaddexp(leaf.logs[..., oracle.BOUND], 0).sum()
        return expression, leaf, f"{names[0]}{table.tolist()}"
    terms = []
    for _ in range(case.randint(1, 2)):
        left_names = case.draw_subset(names, 1, len(names) - 1)
        groups = left_names, [name for name in names if name not in left_names]
        left, right = (draw_expression(case, {x: legs[x] for x in y}, kind) for y in groups)
        sizes = dict(zip(names, shape, strict=True))
        product = Reference((left[1], right[1]), sizes, tuple(names))
        terms.append((left[0] * right[0], product, f"{left[2]} * {right[2]}"))
    expressions, products, texts = zip(*terms, strict=True)
    total = oracle.add_references(*products) if len(terms) > 1 else products[0]
    total.joint.logs[..., oracle.BOUND] = sum(product.compute_log_bound() for product in products)
    return sum(expressions), total.joint, f"({' + '.join(texts)})"


def build_circuit(case):
    semantics = case.choice(["network"] * 3 + list(LEGS))
    kind, is_flat = case.choice(case.number_kinds), case.is_drawn(0.4)
    if semantics != "network" and kind not in ("integer", "fraction", "huge", "signed integer"):
        kind = "fraction"  # The legs would round the floats as the polynomial is written.
    if semantics == "network" and case.is_drawn(0.2):
        names = ["p", "q"]
        leaves = circuits.variables(names, states=3)
        legs = [[leaf.indicator(state) for state in range(3)] for leaf in leaves]
    else:
        names = case.draw_subset(BINARY_NAMES, 1)
        legs = map(LEGS[semantics], leaves := circuits.variables(names))
    expression, table, text = draw_expression(case, dict(zip(names, legs, strict=True)), kind)
    flags = WEIGHT_KINDS[kind][2] | Flag.UNKNOWN_PORTS | Flag.UNKNOWN_ENTRIES
    if kind in ("integer", "fraction") and case.is_drawn(0.15):
        expression += leaves[0] * leaves[-1] * leaves[0] - leaves[0] * leaves[0] * leaves[-1]
        text, flags = f"{text}, not decomposable", flags | Flag.SIGNED
    if semantics != "network":
        flags |= Flag.FRACTIONS | (Flag.SIGNED if is_flat else Flag.NONE)
    if is_flat and semantics != "network" and text.endswith("not decomposable"):
        flags |= Flag.TRANSFORMED  # Its half-edges have a change of basis.
    case.record_step("flat circuit" if is_flat else "circuit", semantics, text)
    graph = bridges.to_nfg(expression.circuit(semantics, leaves), flat=is_flat)
    sizes = dict(zip(table.scope, table.weights.shape, strict=True))
    flags |= Flag.NONE if is_flat else Flag.DECLARED
    return Pair(graph, Reference((table,), sizes, tuple(names), flags))


def build_process(case):
    names = case.draw_subset(BINARY_NAMES, 1)
    item_count, is_flat, is_marginal = len(names), case.is_drawn(0.3), case.is_drawn(0.5)
    kernel = tabulate_function(
        lambda _: Fraction(case.randint(-1, 1), 16), (item_count, item_count)
    )
    identity = np.eye(item_count, dtype=int)
    kernel = kernel + kernel.T + identity * Fraction(1, 2)

    def compute_probability(index):
        if is_marginal:
            return abs(oracle.compute_determinant(kernel - np.diag(1 - np.array(index))))
        minor = kernel[np.ix_(*[np.flatnonzero(index)] * 2)]
        return oracle.compute_determinant(minor) / oracle.compute_determinant(kernel + identity)

    is_exact = case.is_drawn(0.5)
    option = "marginal_kernel" if is_marginal else "ensemble_kernel"
    options = {option: kernel if is_exact else kernel.astype(float), "variables": names}
    case.record_step("process", options, f"flat={is_flat}")
    graph = bridges.to_nfg(circuits.DeterminantalProcess(**options), flat=is_flat)
    flags = Flag.UNKNOWN_ENTRIES | (Flag.FRACTIONS if is_exact else Flag.FLOAT64)
    factors = [(tabulate_function(compute_probability, [2] * item_count), names)]
    return Pair(graph, make_reference(factors, names, flags))


def draw_network(case, scopes):
    tables, flags = zip(*(case.draw_table([SIZES[x] for x in y]) for y in scopes), strict=True)
    return list(zip(tables, scopes, strict=True)), flags[0] | flags[-1]


def build_from_einsum(case):
    scopes = ["".join(case.choices("abpu", k=case.randint(1, 2))) for _ in range(2)]
    factors, flags = draw_network(case, scopes)
    external = case.draw_subset(dict.fromkeys("".join(scopes)))
    equation = f"{','.join(scopes)}->{''.join(external)}"
    case.record_step("from_einsum", equation, factors)
    graph = bridges.from_einsum(equation, *(table for table, _ in factors))
    return Pair(graph, make_reference(factors, external, flags))


def build_from_networkx(case):
    import networkx

    first, middle, last = case.sample(list(SIZES), 3)
    factors, flags = draw_network(case, [(first, middle), (middle, last)])
    network = networkx.DiGraph([(*scope, {"factor": table}) for table, scope in factors])
    case.record_step("from_networkx", factors)
    return Pair(bridges.from_networkx(network), make_reference(factors, (), flags))


def build_from_quimb(case):
    import quimb.tensor

    factors, flags = draw_network(case, [case.sample("abp", 2) for _ in range(2)])
    network = quimb.tensor.TensorNetwork([quimb.tensor.Tensor(*factor) for factor in factors])
    external = case.draw_subset(dict.fromkeys(x for _, scope in factors for x in scope))
    if exponent := case.choice([0, 0, 2, -400]):
        network.exponent = float(exponent)
        factors.append((np.array(Fraction(10) ** exponent), ()))
        flags |= Flag.FLOAT64 | Flag.UNKNOWN_ENTRIES | (Flag.WIDE if exponent < 0 else Flag.NONE)
    case.record_step("from_quimb", factors, external)
    return Pair(bridges.from_quimb(network, external), make_reference(factors, external, flags))


CONSTRUCTORS = {
    build_from_factors: 10,
    build_lattice: 2,
    build_diagram: 2,
    build_code: 1,
    build_circuit: 4,
    build_process: 1,
    build_from_einsum: 0.5,
    build_from_networkx: 0.5,
    build_from_quimb: 0.5,
}
"""Each constructor with its relative frequency."""


def run_random_step(case, frequencies, *arguments):
    """Return the result of one of the functions in `frequencies` that applies to `arguments`."""
    while True:
        step_count = len(case.steps)
        [function] = case.choices(list(frequencies), list(frequencies.values()))
        try:
            return function(case, *arguments)
        except InapplicableError:
            del case.steps[step_count:]


def draw_operand(case, pair):
    """Return a second operand: `pair` itself, or a new graph with up to one operation."""
    if case.is_drawn(0.2):
        case.record_step("operand", "the same graph")
        return pair
    case.record_step("operand")
    other = run_random_step(case, CONSTRUCTORS)
    return run_random_step(case, UNARY_OPERATIONS, other) if case.is_drawn(0.3) else other


def apply_label(case, pair, targets=None):
    """Name the half-edges, mostly after those of the reference `targets`, if it is given."""
    labels, unused = [], list(targets.external) if targets else []
    for size in pair.reference.get_shape(pair.reference.external):
        matches = [name for name in unused if targets.sizes[name] == size]
        labels.append(case.choice(matches) if matches and case.is_drawn(0.8) else None)
        if labels[-1] is None:
            labels[-1] = case.draw_name(size)
        else:
            unused.remove(labels[-1])
    reference = oracle.connect_references([pair.reference], [labels])
    case.record_step("label", labels)
    return Pair(pair.graph(*labels), reference)


def apply_join(case, pair):
    other = apply_label(case, draw_operand(case, pair), pair.reference)
    first, second = (pair, other) if case.is_drawn(0.5) else (other, pair)
    references = first.reference, second.reference
    reference = oracle.connect_references(references, [x.external for x in references])
    case.record_step("join", "graph * operand" if first is pair else "operand * graph")
    return Pair(first.graph * second.graph, reference)


def apply_tensor(case, pair):
    other = draw_operand(case, pair)
    middle = len(pair.reference.external)
    labels = range(middle), range(middle, middle + len(other.reference.external))
    reference = oracle.connect_references([pair.reference, other.reference], labels)
    case.record_step("tensor")
    return Pair(diagrams.tensor(pair.graph, other.graph), reference)


def apply_product(case, pair):
    other = draw_operand(case, pair)
    first, second = (pair, other) if case.is_drawn(0.5) else (other, pair)
    reference = oracle.multiply_pointwise(first.reference, second.reference)
    case.record_step("product", "graph, operand" if first is pair else "operand, graph")
    return Pair(sparse.product(first.graph, second.graph), reference)


def apply_sum(case, pair):
    external = case.sample(pair.reference.external, len(pair.reference.external))
    if case.is_drawn(0.3):
        other = apply_scale(case, pair) if case.is_drawn(0.7) else pair
    else:
        other = build_from_factors(case, {name: pair.reference.sizes[name] for name in external})
    first, second = (pair, other) if case.is_drawn(0.5) else (other, pair)
    reference = oracle.add_references(first.reference, second.reference)
    case.record_step("sum", "graph + operand" if first is pair else "operand + graph")
    return Pair(first.graph + second.graph, reference)


def apply_scale(case, pair):
    table, flags = case.draw_table(())
    scalar = table[()] if case.is_drawn(0.5) else table.item()
    is_division = case.is_drawn(0.2)
    if is_division:
        scalar, table, flags = 3, np.array(Fraction(1, 3)), Flag.FRACTIONS
    factors = (*pair.reference.factors, Table.from_entries(table, ()))
    case.record_step("scale", "/" if is_division else "*", scalar)
    graph = pair.graph / scalar if is_division else scalar * pair.graph
    return Pair(graph, replace(pair.reference, factors=factors).add_flags(flags))


def apply_close(case, pair):
    reference = pair.reference
    names = case.draw_subset(reference.external, 1, 2)
    external = tuple(name for name in reference.external if name not in names)
    if len(names) == 2 and len(set(reference.get_shape(names))) == 1 and case.is_drawn(0.5):
        ends, reference = tuple(names), reference.rename_variables({names[1]: names[0]})
    else:
        ends = {}
        for name in names:
            ends[name], flags = case.draw_table([reference.sizes[name]])
            factors = (*reference.factors, Table.from_entries(ends[name], [name]))
            reference = replace(reference, factors=factors).add_flags(flags)
    case.record_step("close", ends)
    return Pair(diagrams.close(pair.graph, ends), replace(reference, external=external))


def apply_tap(case, pair):
    names = case.draw_subset(pair.reference.inner, 1, 2)
    case.record_step("tap", names)
    reference = replace(pair.reference, external=(*pair.reference.external, *names))
    return Pair(diagrams.tap(pair.graph, *names), reference)


def apply_cut(case, pair):
    [name] = case.draw_subset(pair.reference.inner, 1, 1)
    ends = [f"{end}{len(case.steps)}" for end in ("first", "second")]
    reference = oracle.cut_edge(pair.reference, name, ends)
    # A table whose weights are outside the range of floats may have been split into several.
    port_count = sum(scope.count(name) for _, scope in pair.graph.factors)
    require_applicable(port_count == 2 or Flag.WIDE not in reference.flags)
    case.record_step("cut", name, ends)
    return Pair(diagrams.cut(pair.graph, name, *ends), reference)


def apply_box(case, pair):
    reference = oracle.make_box(pair.reference, pair.reference.external)
    case.record_step("box")
    return Pair(diagrams.box(pair.graph), reference)


def apply_nesting(case, pair):
    """Use the graph as a factor of a new one, once or twice."""
    shape, use_count = pair.reference.get_shape(pair.reference.external), case.randint(1, 2)
    case.record_step("shared box" if use_count == 2 else "nested box")
    boxes = [(pair, [case.draw_name(size) for size in shape]) for _ in range(use_count)]
    return build_from_factors(case, boxes=boxes)


def apply_normalise(case, pair):
    case.record_step("normalise")
    reference = pair.reference.inline_boxes().add_flags(Flag.DUPLICATES)
    return Pair(transforms.normalise(pair.graph), reference)


def draw_gauge(case, size):
    """Return matrices U, S, V with U S V = I, and their flags."""
    shear = np.eye(size, dtype=int)
    shear[0, 1:] = case.choices([1, -1, 2], k=size - 1)
    inverse = 2 * np.eye(size, dtype=int) - shear
    u, v = shear.T @ shear, inverse @ inverse.T
    if size == 2 and case.is_drawn(0.5):
        u = v = np.array([[1, 1], [1, -1]])
    else:
        v = 2 * v
    half, flags = case.choice([(0.5, Flag.FLOAT64), (Fraction(1, 2), Flag.FRACTIONS)])
    return (u, np.eye(size, dtype=int) * half, v), flags


def apply_holographic(case, pair):
    reference, edges, matrices, flags = pair.reference, {}, {}, Flag.NONE
    for name in case.draw_subset(reference.inner, 0, 2):
        edges[name], table_flags = draw_gauge(case, reference.sizes[name])
        flags |= table_flags
    for name in case.draw_subset(reference.external, 0 if edges else 1, 1):
        kind = case.choice(["integer", "fraction", "float64", "signed integer"])
        shape = reference.sizes[name], case.choice([2, reference.sizes[name]])
        matrices[name], table_flags = case.draw_table(shape, kind=kind)
        flags |= table_flags
    if edges:
        port_count = sum(x in edges for factor in reference.factors for x in factor.scope)
        reference = oracle.transform_edges(reference, edges, 4 * (port_count + len(edges)))
    reference = oracle.transform_half_edges(reference, matrices).add_flags(flags)
    absorb = case.is_drawn(0.7)
    case.record_step("holographic", edges, matrices, f"absorb={absorb}")
    case.reference = reference
    result = transforms.holographic(pair.graph, edges or None, matrices or None, absorb=absorb)
    return Pair(result.graph, reference)


def compute_fourier_transform(reference):
    matrices = {x: oracle.build_characters(reference.sizes[x]) for x in reference.external}
    flags = Flag.SIGNED | (Flag.FLOAT64 if 3 in reference.get_shape(matrices) else Flag.NONE)
    return oracle.transform_half_edges(reference, matrices).add_flags(flags)


def apply_fourier_transform(case, pair):
    case.reference = reference = compute_fourier_transform(pair.reference)
    case.record_step("fourier_transform")
    return Pair(transforms.fourier_transform(pair.graph), reference)


def apply_dual(case, pair):
    reference = pair.reference
    log_growth = sum(map(math.log, reference.sizes.values()))
    reference = oracle.transform_edges(reference, reference.inner, log_growth)
    case.reference = reference = compute_fourier_transform(reference)
    case.record_step("dual")
    graph, scale = transforms.dual(pair.graph)
    if (graph.sizes > 2).any():  # Some variable is not binary, so the characters are floats.
        reference = reference.add_flags(Flag.FLOAT64)
    factors = (*reference.factors, Table.from_entries(np.array(scale, object), ()))
    return Pair(graph, replace(reference, factors=factors))


def apply_with_values(case, pair):
    require_applicable(
        Flag.TRANSFORMED not in pair.reference.flags
    )  # New values have no error bounds.
    case.record_step("with_values", "a view of an array that is then overwritten")
    values = pair.graph.tables.values.copy()
    graph = pair.graph.with_values(values[:])
    values[:] = 7
    return Pair(graph, pair.reference)


def apply_pickle(case, pair):
    case.record_step("pickle")
    return Pair(pickle.loads(pickle.dumps(pair.graph)), pair.reference)


def apply_nfg_file(case, pair):
    case.record_step(".nfg")
    bridges.write(path := case.directory / "graph.nfg", pair.graph)
    return Pair(bridges.read(path), pair.reference)


def apply_uai_file(case, pair):
    """Write and read a UAI file, and restore the variable names and half-edges that it omits."""
    require_applicable(Flag.SIGNED not in pair.reference.flags)
    named = pair.reference.named
    reference = oracle.hide_variables(pair.reference, pair.reference.sizes.keys() - named)
    case.reference = reference = reference.add_flags(Flag.FLOAT64)
    case.record_step(".uai")
    try:
        bridges.write(path := case.directory / "graph.uai", pair.graph)
    except nfg.InputError as error:  # The format holds neither exact numbers nor all weights.
        require_applicable("write this graph as" not in str(error))
        raise
    graph = bridges.read(path)
    names = {index: ("uai", len(case.steps), index) for index in graph.variables}
    names.update((pair.graph.variables.index(name), name) for name in named)
    graph = diagrams.tap(diagrams.rename(graph, names), *reference.external)
    return Pair(graph, replace(reference, reserved=frozenset()))


def apply_to_circuit(case, pair):
    """Convert to a circuit and back, and close the half-edges that were inner variables."""
    reference = pair.reference.inline_boxes().add_flags(Flag.UNKNOWN_ENTRIES)
    require_applicable(reference.projection is None and Flag.TRANSFORMED not in reference.flags)
    case.reference = reference
    case.record_step("to_circuit")
    graph = bridges.to_nfg(bridges.to_circuit(pair.graph))
    inner = [name for name in graph.external if name not in reference.external]
    graph = diagrams.close(graph, {x: [1] * graph.sizes[graph.numbers[x]] for x in inner})
    assert set(graph.external) == set(reference.external)
    return Pair(graph, replace(reference, external=graph.external))


UNARY_OPERATIONS = {
    apply_label: 1,
    apply_scale: 2,
    apply_close: 3,
    apply_tap: 2,
    apply_cut: 4,
    apply_box: 2,
    apply_nesting: 3,
    apply_normalise: 1,
    apply_holographic: 1.5,
    apply_fourier_transform: 0.5,
    apply_dual: 1,
    apply_with_values: 0.5,
    apply_pickle: 1,
    apply_nfg_file: 1,
    apply_uai_file: 0.5,
    apply_to_circuit: 0.7,
}
OPERATIONS = UNARY_OPERATIONS | {apply_join: 5, apply_tensor: 1, apply_product: 3, apply_sum: 3}
