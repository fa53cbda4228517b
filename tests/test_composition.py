"""Random compositions of constructors, operations and queries, against an exact brute force.

NFG_CASES sets the number of cases, and NFG_FIRST_CASE the first seed. A failure gives its seed and
its steps. An error is accepted only if the oracle shows that the manual allows it.
"""

import functools
import math
import os
from collections import Counter
from fractions import Fraction

import composition_oracle as oracle
import composition_steps as steps
import numpy as np
import pytest
from composition_oracle import (
    BOUND,
    ENTRY_SUM,
    MODULUS,
    Flag,
    Table,
    compute_log_abs,
    require_applicable,
)

import nfg

FIRST_CASE = int(os.environ.get("NFG_FIRST_CASE", 0))
DEFAULT_CASE_COUNT = 700
CASE_COUNT = int(os.environ.get("NFG_CASES", DEFAULT_CASE_COUNT))
QUERIES_PER_CASE = 2
SAMPLE_COUNT = 400
MAX_FREQUENCY_ERROR = 0.18
"""By Hoeffding's inequality, correct samples exceed this with a probability of about 1e-11."""
INEXACT = Flag.FLOAT32 | Flag.FLOAT64


class Row:
    """The oracle's joint table values one row of evidence."""

    def __init__(self, reference, states, likelihoods):
        self.reference, self.flags, self.table = reference, reference.flags, reference.joint
        self.output = [name for name in reference.external if name not in states]
        for name, state in states.items():
            if state >= 0:
                indicator = np.arange(reference.sizes[name]) == state
                self.table = self.table.multiply_table(
                    Table.from_entries(indicator, [name], "constraint")
                )
        self.log_likelihoods = np.zeros(self.table.weights.shape)
        for name, weights in likelihoods.items():
            vector = Table.from_entries(weights, [name])
            vector.logs[..., ENTRY_SUM] = 0
            self.table = self.table.multiply_table(vector)
            self.log_likelihoods += vector.expand_scope(reference.sizes).logs[..., MODULUS]
            self.flags |= Flag.FLOAT64 if weights.dtype == float else Flag.NONE
        self.precision = 1e-4 if Flag.FLOAT32 in self.flags else 1e-10 * bool(self.flags & INEXACT)
        if Flag.TRANSFORMED in self.flags and self.precision:
            self.precision = max(10 * self.precision, 1e-5)  # docs/dualities.md: six digits.
        self.total = self.table.sum_to(())

    def get_log_tolerances(self, table):
        """Return the logarithm of the absolute error that each weight of `table` may have."""
        log_precision = math.log(self.precision) if self.precision else -math.inf
        return np.asarray(table.logs[..., MODULUS] + log_precision)

    def get_relative_error(self, table):
        """Return the largest relative error that a weight of `table` may have."""
        tolerances = self.get_log_tolerances(table)
        logs = oracle.map_entries(compute_log_abs, table.weights, float)
        is_inexact = tolerances > -math.inf
        return math.exp(min(0, (tolerances[is_inexact] - logs[is_inexact]).max(initial=-math.inf)))

    @functools.cached_property
    def is_impossible(self):
        return self.total.weights.item() == 0

    @functools.cached_property
    def is_ill_conditioned(self):
        """Whether Z is within a few roundings of 0, so that no ratio to it is determined."""
        return self.get_relative_error(self.total) > 0.02

    def has_cancellation(self):
        """Return whether a transform's terms are so much larger than Z that floats may lose it."""
        if Flag.TRANSFORMED | Flag.WIDE in self.flags:  # Each copy of a split table may cancel.
            return True
        margin = 2 if Flag.FLOAT32 in self.flags else 16
        return Flag.TRANSFORMED in self.flags and any(
            compute_log_abs(weight) + margin < bound
            for table in (self.total, self.table.sum_to(self.output))
            for weight, bound in zip(table.weights.flat, table.logs[..., BOUND].flat, strict=True)
        )

    def get_ranked_weights(self, table):
        """Return the flat weights of `table` and the error of their logarithms, if they are known
        well enough to rank. A query that has returned must not have met a signed weight."""
        require_applicable((error := self.get_relative_error(table)) < 0.02)
        weights = table.weights.ravel().tolist()
        assert all(x.real >= 0 and abs(x.imag) <= Fraction(error) * x.real for x in weights), (
            "expected SignedWeightsError"
        )
        return [weight.real for weight in weights], 2 * error

    def compute_probabilities(self, names):
        """Return the distribution of the variables `names` and the tolerance of its entries."""
        require_applicable(not self.is_ill_conditioned)
        table, total = self.table.sum_to(names), self.total.weights.item()
        if self.is_impossible:
            return np.zeros(table.weights.shape), 0
        inverse = oracle.make_complex(total.real, -total.imag) * (
            1 / Fraction(total.real**2 + total.imag**2)
        )
        expected = oracle.map_entries(lambda x: float((x * inverse).real), table.weights, float)
        errors = np.exp(self.get_log_tolerances(table) - compute_log_abs(total))
        return expected, errors + abs(expected) * self.get_relative_error(self.total) + 1e-10


def convert_result(result):
    """Return a number, an array or a `Scaled` as an array of exact numbers."""
    if isinstance(result, nfg.Scaled):
        powers = oracle.map_entries(lambda x: Fraction(2) ** int(x), result.exponent)
        return np.asarray(convert_result(result.mantissa) * powers, object)
    return oracle.map_entries(oracle.convert_to_exact, result)


def assert_weights(row, actual, table):
    actual = convert_result(actual)
    assert actual.shape == table.weights.shape
    for index, tolerance in np.ndenumerate(row.get_log_tolerances(table)):
        expected = table.weights[index]
        assert compute_log_abs(actual[index] + -1 * expected) <= tolerance, (
            f"at {index}, ln |actual| = {compute_log_abs(actual[index])} and "
            f"ln |expected| = {compute_log_abs(expected)}"
        )


def assert_close(actual, expected, tolerance):
    actual, expected = np.asarray(actual, float), np.asarray(expected, float)
    assert actual.shape == expected.shape
    is_close = np.isclose(actual, expected, 1e-12, tolerance + 1e-10)
    assert is_close.all(), f"got {actual}, expected {expected}"


def assert_optimum_count(actual, weights, error):
    """Check the count of optima. Weights within the relative `error` may or may not tie."""
    best = max(weights)
    tie_count, near_count = (
        sum(x > 0 and best - x <= Fraction(margin) * best for x in weights)
        for margin in (error and 1e-30, error)
    )
    exact_count = weights.count(best) if best else 0
    assert actual in (tie_count, exact_count) or (
        near_count > tie_count and 1 <= actual <= near_count
    ), f"got {actual} optima, expected {tie_count}"


class Query:
    """A model with random evidence, and the oracle's table for each row of it."""

    def __init__(self, case, pair):
        self.case, (self.graph, self.reference) = case, pair
        self.flags, self.rows = self.reference.flags, []

    def has_steps(self, *names):
        return any(name in names for name, *_ in self.case.steps)

    def require_complete(self):
        require_applicable(Flag.OPAQUE not in self.flags)

    def require_unsigned(self):
        """Skip most queries that need non-negative weights, if the graph may have others."""
        require_applicable(Flag.SIGNED not in self.flags or self.case.is_drawn(0.15))

    def draw_evidence(self, likelihood_kinds):
        case, sizes, named = self.case, self.reference.sizes, self.reference.named
        observed = case.draw_subset(named, 0, 2) if case.is_drawn(0.5) else []
        weighted = case.draw_subset(named, 0, 2) if likelihood_kinds and case.is_drawn(0.3) else []
        self.is_batch = bool(observed or weighted) and case.is_drawn(0.35)
        row_count = case.randint(1, 3) if self.is_batch else 1
        columns = {x: case.choices(range(-self.is_batch, sizes[x]), k=row_count) for x in observed}
        vectors = {
            name: case.draw_table((row_count, sizes[name]), kind=case.choice(likelihood_kinds))[0]
            for name in weighted
        }
        self.rows = [
            Row(self.reference, *({x: y[i] for x, y in z.items()} for z in (columns, vectors)))
            for i in range(row_count)
        ]
        for name in columns.keys() & self.graph.states.keys():
            columns[name] = [[*self.graph.states[name], None][state] for state in columns[name]]
        options = {"evidence": columns, "likelihoods": vectors}
        return {
            key: {name: column if self.is_batch else column[0] for name, column in values.items()}
            for key, values in options.items()
            if values
        }

    def run_named_query(
        self, name, *arguments, likelihood_kinds=("integer", "float64"), label=None, **options
    ):
        """Call the query `name` with random evidence, and return each row with its result."""
        options.update(self.draw_evidence(likelihood_kinds))
        self.case.record_step(label or name, *arguments, options)
        model = self.graph
        for key in options.keys() & {"evidence", "likelihoods"}:
            self.case.record_step(f"batch of {key}" if self.is_batch else key)
        if self.case.is_drawn(0.25):
            self.case.record_step("prepare")
            model = nfg.prepare(model, list(options.get("evidence", ())), seconds=0)
        result = getattr(nfg, name)(model, *arguments, **options)
        if not self.is_batch:
            return [(self.rows[0], result)]
        return [(row, select_row(result, index)) for index, row in enumerate(self.rows)]

    def assert_possible(self, row):
        must_raise = row.is_impossible and not (self.is_batch or row.is_ill_conditioned)
        assert not must_raise or row.table.weights.any(), "expected ImpossibleEvidenceError"

    def assert_variables(self, names):
        """Check that a result has the oracle's variables, and return those that nfg named."""
        assert set(names) >= set(self.reference.named)
        if not self.flags & (Flag.OPAQUE | Flag.DUPLICATES):
            assert len(names) == len(self.reference.sizes), f"got the variables {list(names)}"
        return [name for name in names if name not in self.reference.sizes]


def select_row(result, index):
    if isinstance(result, dict):
        return {name: value[index] for name, value in result.items()}
    if isinstance(result, nfg.Configuration):
        return nfg.Configuration(select_row(result.assignment, index), result.log_weight[index])
    return result[index]


def check_sum_product(query):
    for row, result in query.run_named_query("contract", "sum-product", label="sum-product"):
        assert_weights(row, result, row.table.sum_to(row.output))


def check_modular(query):
    require_applicable(not query.flags & (INEXACT | Flag.FRACTIONS))
    semiring = nfg.Semiring.modulo(101)
    for row, result in query.run_named_query(
        "contract", semiring, likelihood_kinds=["integer"], label="modulo"
    ):
        assert np.array_equal(result, row.table.sum_to(row.output).weights % 101)


def check_boolean(query):
    require_applicable(Flag.OPAQUE not in query.flags or Flag.SIGNED not in query.flags)
    for row, result in query.run_named_query("contract", "boolean", label="boolean"):
        require_applicable(row.get_relative_error(row.table) < 0.02)
        assert np.array_equal(result, (row.table.group_by(row.output)[0] != 0).any(-1))


def check_max_product(query):
    query.require_complete()
    query.require_unsigned()
    for row, result in query.run_named_query("contract", "max-product", label="max-product"):
        weights, _ = row.get_ranked_weights(row.table)
        table = Table(
            row.table.scope,
            np.reshape(np.array(weights, object), row.table.weights.shape),
            row.table.logs,
        )
        weights, logs = table.group_by(row.output)
        assert_weights(row, result, Table((), np.asarray(weights.max(-1), object), logs.max(-2)))


def check_logarithmic_semiring(query):
    """Check a semiring of logarithms, which converts the entries only if they are declared."""
    name = query.case.choice(["log", "min-sum", "max-sum", "min-count"])
    is_declared, sign = Flag.DECLARED in query.flags, -1 if name.startswith("min") else 1
    if name != "log":
        query.require_complete()
    elif query.has_steps("circuit", "process"):  # Only their totals must not be negative.
        require_applicable(Flag.SIGNED not in query.flags)
    if is_declared:
        query.require_unsigned()
    else:
        require_applicable(Flag.UNKNOWN_ENTRIES not in query.flags)
    for row, result in query.run_named_query("contract", name, label=name):
        if is_declared:
            weights, error = row.get_ranked_weights(row.table)
            logs = np.reshape([*map(compute_log_abs, weights)], row.table.weights.shape)
        else:
            sums, error = row.table.logs[..., ENTRY_SUM], 10 * row.precision
            logs = np.where(np.isnan(sums), -np.inf, sign * sums) + row.log_likelihoods
        logs, _ = Table(row.table.scope, logs, row.table.logs).group_by(row.output)
        if name == "min-count":
            optima = [result] if isinstance(result, nfg.Optimum) else list(result.flat)
            result = np.reshape([float(optimum.cost) for optimum in optima], logs.shape[:-1])
            weights, _ = row.table.group_by(row.output)
            for optimum, index in zip(optima, np.ndindex(result.shape), strict=True):
                if is_declared:
                    assert_optimum_count(optimum.optima, [x.real for x in weights[index]], error)
                else:
                    shifts = logs[index] - max(logs[index].max(), -1e300)
                    exponentials = [Fraction(math.exp(shift)) for shift in shifts]
                    assert_optimum_count(optimum.optima, exponentials, error + 1e-10)
        expected = (np.logaddexp if name == "log" else np.maximum).reduce(logs, -1)
        assert_close(result, sign * expected, error)


def check_log_partition(query):
    for row, result in query.run_named_query("log_partition"):
        [total], error = row.get_ranked_weights(row.total)
        assert_close(result, compute_log_abs(total), error)


def check_marginals(query):
    query.require_unsigned()
    for row, result in query.run_named_query("marginals"):
        query.assert_possible(row)
        unmatched = [result[name] for name in query.assert_variables(result)]
        for name in query.reference.sizes:
            expected, tolerance = row.compute_probabilities([name])
            if name in result:
                assert_close(result[name], expected, tolerance)
                continue
            candidates = [x for x in unmatched if x.shape == expected.shape]
            assert candidates, f"no variable has the marginal {expected}"
            closest = min(candidates, key=lambda x: abs(x - expected).max())
            assert_close(closest, expected, np.max(tolerance))
            unmatched = [x for x in unmatched if x is not closest]


def check_joint_marginal(query):
    query.require_unsigned()
    names = query.case.draw_subset(query.reference.named, 1)
    for row, result in query.run_named_query("joint_marginal", names):
        query.assert_possible(row)
        assert_close(result, *row.compute_probabilities(names))


def check_entropy(query):
    query.require_complete()
    query.require_unsigned()
    for row, result in query.run_named_query("entropy"):
        query.assert_possible(row)
        weights, error = row.get_ranked_weights(row.table)
        total = sum(weights)
        logs = np.array([compute_log_abs(Fraction(x) / total) for x in weights if x])
        assert_close(result, -np.exp(logs) @ logs, 10 * error + 1e-9)


def assert_configurations(query, row, configurations, configuration_count, over):
    table = row.table if over is None else row.table.sum_to(over)
    weights, error = row.get_ranked_weights(table)
    ranked = sorted(filter(None, weights), reverse=True)[:configuration_count]
    configurations = [x for x in configurations if ranked or x.log_weight > -math.inf]
    assert len(configurations) == len(ranked)
    assert len({tuple(map(int, x.assignment.values())) for x in configurations}) == len(ranked)
    names = query.reference.named if over is None else over
    for (assignment, log_weight), expected in zip(configurations, ranked, strict=True):
        assert_close(log_weight, compute_log_abs(expected), error)
        if over is None:
            query.assert_variables(assignment)
        completions = table.group_by(names)[0][tuple(int(assignment[name]) for name in names)]
        assert any(abs(x.real - expected) <= Fraction(error) * expected for x in completions), (
            f"{assignment} does not have the expected weight"
        )
    if ranked:
        assert_valid_evidence(query, configurations[0].assignment, is_complete=over is None)


def assert_valid_evidence(query, assignment, is_complete):
    """Pass a configuration as evidence, and compare its weight with the oracle's."""
    query.case.record_step("configuration as evidence", assignment)
    states = {name: int(assignment[name]) for name in query.reference.named if name in assignment}
    query.rows = [row := Row(query.reference, states, {})]
    actual = nfg.log_partition(query.graph, assignment)
    if is_complete and Flag.OPAQUE in query.flags:
        assert -math.inf < actual <= compute_log_abs(row.total.weights.item()) + 1e-2
        return
    weights, error = row.get_ranked_weights(row.table if is_complete else row.total)
    closest = min(map(compute_log_abs, filter(None, weights)), key=lambda x: abs(x - actual))
    assert_close(actual, closest, error)


def check_best_configurations(query):
    query.require_unsigned()
    over, label = None, None
    if query.case.is_drawn(0.35):
        over, label = query.case.draw_subset(query.reference.named, 1, 2), "marginal MAP"
    else:
        query.require_complete()
    if query.case.is_drawn(0.5):
        for row, result in query.run_named_query("best_configuration", over=over, label=label):
            query.assert_possible(row)
            assert_configurations(query, row, [result], 1, over)
    else:
        configuration_count = query.case.randint(2, 5)
        for row, result in query.run_named_query(
            "best_configurations", configuration_count, over=over, label=label
        ):
            assert_configurations(query, row, result, configuration_count, over)


def check_count_models(query):
    onto = query.case.draw_subset(query.reference.named, 1) if query.case.is_drawn(0.3) else None
    if onto is None or Flag.SIGNED in query.flags:
        query.require_complete()
    counted = onto or query.reference.projection or query.reference.sizes
    for row, result in query.run_named_query("count_models", onto=onto, likelihood_kinds=()):
        require_applicable(row.get_relative_error(row.table) < 0.02)
        expected = (row.table.group_by(counted)[0] != 0).any(-1).sum()
        assert result == expected, f"got {result} models, expected {expected}"


def check_count_optima(query):
    query.require_complete()
    query.require_unsigned()
    for row, result in query.run_named_query("count_optima"):
        assert_optimum_count(result, *row.get_ranked_weights(row.table))


def check_sample(query):
    query.require_unsigned()
    names, seed = query.reference.named, query.case.randrange(1000)
    for row, result in query.run_named_query("sample", SAMPLE_COUNT, seed=seed):
        query.assert_possible(row)
        query.assert_variables(result)
        expected, _ = row.compute_probabilities(names)
        if row.is_impossible:
            assert all((np.asarray(states) == -1).all() for states in result.values())
        elif names:
            counts = np.zeros(expected.shape)
            np.add.at(counts, tuple(np.asarray(result[name]) for name in names), 1)
            assert (expected[counts > 0] > 1e-15).all(), "a sample has no weight"
            assert_close(counts / SAMPLE_COUNT, expected, MAX_FREQUENCY_ERROR)
            assert_valid_evidence(query, select_row(result, 0), is_complete=True)


def check_weight_enumerator(query):
    names = marked = query.case.draw_subset(query.reference.named)
    if query.case.is_drawn(0.5) and not query.flags & (Flag.OPAQUE | Flag.DUPLICATES):
        names, marked = None, query.reference.sizes
    for row, result in query.run_named_query("weight_enumerator", names, likelihood_kinds=()):
        table = row.table.sum_to(marked)
        degrees = (np.indices(table.weights.shape) > 0).sum(0)
        for degree in range(len(marked) + 2):
            mask = Table.from_entries(degrees == degree, marked)
            assert_weights(
                row, result.coefficients.get(degree, 0), table.multiply_table(mask).sum_to(())
            )


QUERIES = {
    check_sum_product: 3,
    check_modular: 1,
    check_boolean: 0.5,
    check_max_product: 1,
    check_logarithmic_semiring: 3,
    check_log_partition: 1,
    check_marginals: 2,
    check_joint_marginal: 1,
    check_entropy: 1.5,
    check_best_configurations: 3,
    check_count_models: 1.5,
    check_count_optima: 1.5,
    check_sample: 1,
    check_weight_enumerator: 0.7,
}
SIGNED_QUERIES = {check_sum_product, check_modular, check_count_models, check_weight_enumerator}
EXPECTED_STEPS = {
    *("from_factors", "Equality", "Parity", "Clause", "LinearCode", "Sparse", "ising", "potts"),
    *("vertex", "delta", "levi_civita", "symmetriser", "trace", "dot", "tanner_graph", "trellis"),
    *("circuit", "flat circuit", "process", "from_einsum", "from_networkx", "from_quimb"),
    *("label", "join", "tensor", "product", "sum", "scale", "close", "tap", "cut", "box"),
    *("nested box", "shared box", "normalise", "holographic", "dual", "fourier_transform"),
    *("with_values", "pickle", ".nfg", ".uai", "to_circuit"),
    *("sum-product", "modulo", "boolean", "max-product", "log", "min-sum", "max-sum", "min-count"),
    *("log_partition", "marginals", "joint_marginal", "entropy", "best_configuration", "sample"),
    *("best_configurations", "marginal MAP", "count_models", "count_optima", "weight_enumerator"),
    *("evidence", "likelihoods", "batch of evidence", "batch of likelihoods", "prepare"),
    "configuration as evidence",
}


def is_allowed_in_query(error, check, query):
    rows = query.rows
    if isinstance(error, nfg.SignedWeightsError):
        return Flag.SIGNED in query.flags and check not in SIGNED_QUERIES
    if isinstance(error, nfg.ImpossibleEvidenceError):
        return not query.is_batch and (rows[0].is_impossible or rows[0].is_ill_conditioned)
    if isinstance(error, nfg.UndefinedError):
        totals = [(row, row.total.weights.item()) for row in rows]
        return any(z.real < 0 or z.imag or row.is_ill_conditioned for row, z in totals)
    if isinstance(error, nfg.RangeError):
        limits = "range of float64", "more than 640 digits"
        is_unrepresentable = Flag.WIDE in query.flags and any(x in str(error) for x in limits)
        # Such a query would otherwise raise SignedWeightsError, or use an entry of Z that is lost.
        needs_weights = check not in SIGNED_QUERIES | {check_log_partition, check_boolean}
        if needs_weights and "signs of a transform" in str(error) and Flag.SIGNED in query.flags:
            return True
        if "cancel an entry of a table" in str(error):
            return any(row.get_relative_error(row.table) >= 0.02 for row in rows)
        return is_unrepresentable or any(row.has_cancellation() for row in rows)
    if isinstance(error, nfg.TooLargeError):  # docs/circuits.md: up to 2^24 configurations.
        return bool(query.flags & (Flag.OPAQUE | Flag.DUPLICATES)) and "list" in str(error)
    is_signed_maximum = check is check_max_product and Flag.SIGNED in query.flags
    return is_signed_maximum and "the max-product semiring" in str(error)


def is_allowed_in_operation(error, reference):
    """Return whether an operation may raise the error.

    A transform, a UAI file and a circuit hold floats, and `holographic` checks its result.
    """
    if reference is None or not isinstance(error, nfg.RangeError):
        return False
    return Flag.WIDE in reference.flags or Row(reference, {}, {}).has_cancellation()


def run_query(case, pair):
    """Run one query that applies, and return its outcome."""
    while True:
        [check] = case.choices(list(QUERIES), list(QUERIES.values()))
        query = Query(case, pair)
        try:
            check(query)
        except oracle.InapplicableError:
            if query.rows:
                return "ill-conditioned"
        except nfg.NFGError as error:
            if not is_allowed_in_query(error, check, query):
                raise
            return type(error).__name__
        else:
            return "checked"


def run_case(case):
    """Return the outcome of each query."""
    try:
        pair = steps.run_random_step(case, steps.CONSTRUCTORS)
        for _ in range(case.randint(1, 4)):
            case.reference = None
            pair = steps.run_random_step(case, steps.OPERATIONS, pair)
            assert pair.graph.external == pair.reference.external
    except nfg.NFGError as error:
        if not is_allowed_in_operation(error, case.reference):
            raise
        return [type(error).__name__] * QUERIES_PER_CASE
    return [run_query(case, pair) for _ in range(QUERIES_PER_CASE)]


def describe_case(seed, case):
    lines = (" ".join([name, *map(repr, details)]) for name, *details in case.steps)
    steps_text = "".join(f"\n  {' '.join(line.split())}" for line in lines)
    return f"NFG_FIRST_CASE={seed} NFG_CASES=1 repeats these steps:{steps_text}"


def test_compositions_match_brute_force(tmp_path):
    pytest.importorskip("networkx")
    pytest.importorskip("quimb")
    outcomes, step_names = Counter(), set()
    for seed in range(FIRST_CASE, FIRST_CASE + CASE_COUNT):
        case = steps.Case(seed, tmp_path)
        try:
            outcomes.update(run_case(case))
        except Exception as error:
            error.add_note(describe_case(seed, case))
            raise
        step_names.update(name for name, *_ in case.steps)
    print(dict(outcomes))
    if CASE_COUNT >= DEFAULT_CASE_COUNT:
        assert not EXPECTED_STEPS - step_names
        assert outcomes["checked"] >= 0.85 * outcomes.total(), outcomes
