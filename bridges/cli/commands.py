"""The implementation of each command. A function's docstring is the help text of its command."""

import math
from argparse import Namespace
from collections.abc import Hashable
from itertools import chain

import numpy as np

import bridges
import circuits
import nfg
from bridges.cli import approximations, resources
from bridges.cli.approximations import CompressionEstimate, PropagationEstimate
from bridges.cli.inputs import QueryArguments, QueryInputs, read_model
from bridges.cli.result import CommandResult, format_exact_number, format_table, to_json_float
from bridges.cli.samples import run_for_each_sample
from bridges.errors import as_input_errors
from bridges.formats.names import resolve_uai_variable
from bridges.formats.results import format_solution
from bridges.formats.text import get_format_suffix, write_text
from bridges.internals import (
    UNOBSERVED,
    EntryConverter,
    Evidence,
    convert_to_real_weights,
    convert_to_scaled,
    flatten_graph,
    get_compiled_graph,
    has_density_bins,
    parse_bins,
)
from nfg.inference.adapters import compute_log_volume
from nfg.model.factors import IMPLICIT, select_implicit_factors
from nfg.model.graph import sum_over_half_edges
from nfg.model.subgraphs import get_sum_factors, list_subgraphs
from nfg.model.untransformed import keep_untransformed
from nfg.runtime.arrays import Floats
from nfg.runtime.memory import parse_bytes


def run_contract(arguments: Namespace) -> CommandResult:
    """Compute the partition function Z, summed over any half-edges."""
    approximations.check_options(arguments)
    inputs = QueryInputs(arguments)
    graph = keep_untransformed(sum_over_half_edges)(inputs.graph)
    if (
        graph.tables.values.dtype == np.int64
        and graph.entry_errors is None
        and resources.is_float_compatible(graph)
    ):
        graph = graph.with_values(graph.tables.values.astype(np.float64))

    def run_query(query_arguments: QueryArguments) -> CommandResult:
        if arguments.method == "exact":
            with approximations.suggest_approximation():
                z = inputs.codeword_count or nfg.contract(graph, **query_arguments)
            return _report_z(graph, convert_to_scaled(z))
        estimator = CompressionEstimate if arguments.method == "compressed" else PropagationEstimate
        estimate = estimator(arguments, graph, query_arguments)
        evidence = Evidence.from_arguments(inputs.visible_graph, query_arguments["evidence"], None)
        z = estimate.z.times(nfg.Scaled.exp(-compute_log_volume(inputs.visible_graph, evidence)))
        return estimate.annotate_result(_report_z(graph, z))

    return inputs.add_projection_note(run_for_each_sample(inputs, run_query, "PR"))


def _report_z(graph: nfg.NFG, z: nfg.Scaled) -> CommandResult:
    log10_z, phase = float(z.log10_abs()), complex(z.phase)
    is_positive = phase in (0, 1)

    def format_line() -> str:
        if not is_positive:
            raise nfg.UndefinedError(f"Z = {z} has no real logarithm to write")
        return format_solution(graph, "PR", float(z.log_abs()))

    text = f"log10 {'Z' if is_positive else '|Z|'} = {log10_z:.14g}\nZ = {z}"
    json_phase = [phase.real, phase.imag] if phase.imag else phase.real
    fields: dict[str, object] = {"log10_z": to_json_float(log10_z), "phase": json_phase}
    return CommandResult(lambda: text, fields, format_solution=format_line)


def run_marginals(arguments: Namespace) -> CommandResult:
    """Compute the probability of each state of each variable."""
    approximations.check_options(arguments)
    inputs = QueryInputs(arguments)
    visible_graph = inputs.visible_graph
    selected = [inputs.names.resolve_variable(text) for text in arguments.only]

    def run_query(query_arguments: QueryArguments) -> CommandResult:
        if arguments.method == "exact":
            with approximations.suggest_approximation():
                return _report_marginals(
                    visible_graph, nfg.marginals(inputs.graph, **query_arguments), selected
                )
        estimate = PropagationEstimate(arguments, inputs.graph, query_arguments)
        beliefs = estimate.compute_marginals(
            visible_graph.variables if arguments.output or not selected else selected
        )
        return estimate.annotate_result(_report_marginals(visible_graph, beliefs, selected))

    return inputs.add_projection_note(run_for_each_sample(inputs, run_query, "MAR"))


def _report_marginals(
    visible_graph: nfg.NFG, marginals: dict[Hashable, Floats], selected: list[Hashable]
) -> CommandResult:
    distributions = {name: marginals[name].tolist() for name in selected or marginals}

    def format_text() -> str:
        names = (
            name if not state else ""
            for name, row in distributions.items()
            for state in range(len(row))
        )
        states = (
            visible_graph.states.get(name, range(len(row))) for name, row in distributions.items()
        )
        probabilities = map("{:.6g}".format, chain.from_iterable(distributions.values()))
        columns = names, chain.from_iterable(states), probabilities
        return format_table(["variable", "state", "probability"], columns)

    fields: dict[str, object] = {
        "marginals": {str(name): row for name, row in distributions.items()}
    }
    return CommandResult(
        format_text,
        fields,
        format_solution=lambda: format_solution(visible_graph, "MAR", marginals),
    )


def run_map(arguments: Namespace) -> CommandResult:
    """Find the configuration of maximum weight, over all variables or a subset."""
    inputs = QueryInputs(arguments)
    graph, over = inputs.graph, None
    if arguments.query or arguments.over:
        indices = bridges.read_query(arguments.query) if arguments.query else []
        over = [resolve_uai_variable(inputs.visible_graph, x) for x in indices]
        over += [inputs.names.resolve_variable(text) for text in arguments.over]
    task = "MPE" if over is None else "MMAP"

    def run_query(query_arguments: QueryArguments) -> CommandResult:
        if arguments.best == 1:
            configurations = [nfg.best_configuration(graph, over=over, **query_arguments)]
        else:
            configurations = nfg.best_configurations(
                graph, arguments.best, over=over, **query_arguments
            )
        return _report_configurations(inputs, configurations, task, arguments.best > 1)

    return inputs.add_projection_note(run_for_each_sample(inputs, run_query, task))


def _report_configurations(
    inputs: QueryInputs, configurations: list[nfg.Configuration], task: str, includes_all: bool
) -> CommandResult:
    values = [best.log_weight / math.log(10) for best in configurations]
    assignments = [inputs.format_assignment(best.assignment) for best in configurations]
    records = [
        {"log10_value": x, "assignment": y} for x, y in zip(values, assignments, strict=True)
    ]

    def format_text() -> str:
        heading = (
            ["state"]
            if len(configurations) == 1
            else [f"#{x + 1}" for x in range(len(configurations))]
        )
        columns = (
            assignments[0],
            *(map(assignment.get, assignments[0]) for assignment in assignments),
        )
        value_text = ", ".join(f"{value:.14g}" for value in values)
        return f"log10 value = {value_text}\n\n{format_table(['variable', *heading], columns)}"

    def format_line() -> str:
        return format_solution(inputs.visible_graph, task, configurations[0])

    extra_fields = {"configurations": records} if includes_all else {}
    return CommandResult(format_text, records[0] | extra_fields, format_solution=format_line)


def run_count(arguments: Namespace) -> CommandResult:
    """Count the configurations of nonzero weight, exactly.

    The count follows the file's projection, if any. A weighted model also gets a weighted count.
    """
    inputs = QueryInputs(arguments)
    return run_for_each_sample(inputs, lambda x: _count_sample(arguments, inputs, x["evidence"]))


def _count_sample(
    arguments: Namespace, inputs: QueryInputs, evidence: dict[Hashable, int]
) -> CommandResult:
    graph, variables = inputs.graph, inputs.visible_graph.variables
    onto = [inputs.names.resolve_variable(text) for text in arguments.onto] or graph.projection
    options = {"onto": variables if arguments.no_projection else onto, "memory": arguments.memory}
    codeword_count = not onto and inputs.codeword_count
    model_count = codeword_count or nfg.count_models(graph, evidence, **options)
    fields: dict[str, object] = {"count": format_exact_number(model_count)}
    lines = [f"models = {fields['count']}"]
    if not graph.is_logarithmic and _has_weights(graph):
        weighted_count = nfg.count_models(graph, evidence, weighted=True, **options)
        fields["weighted_count"] = format_exact_number(weighted_count)
        lines.append(f"weighted = {fields['weighted_count']}")
    if onto is not None and not arguments.no_projection:
        fields["projected_onto"] = list(map(str, onto))
        lines.append(f"projected onto {len(onto):,} of {len(variables):,} variables")
    return CommandResult(lambda: "\n".join(lines), fields)


def _has_weights(graph: nfg.NFG) -> bool:
    subgraphs = list_subgraphs(graph)
    factors = chain.from_iterable(select_implicit_factors(x.rules).values() for x in subgraphs)
    weight_arrays = [factor.weights for factor in factors]
    weight_arrays += [subgraph.tables.values for subgraph in subgraphs]
    is_sum = any(
        len(factor.terms) > 1
        for subgraph in subgraphs
        for factor in get_sum_factors(subgraph).values()
    )
    return is_sum or any(np.any((values != 0) & (values != 1)) for values in weight_arrays)


def run_sample(arguments: Namespace) -> CommandResult:
    """Draw independent, exact samples."""
    inputs = QueryInputs(arguments)
    graph, query_arguments = inputs.graph, inputs.get_query_arguments(inputs.evidence)
    samples = nfg.sample(graph, arguments.count, seed=arguments.seed, **query_arguments)
    if arguments.output:
        result = CommandResult(
            lambda: f"wrote {arguments.count:,} samples to {arguments.output}",
            {"count": arguments.count},
            lambda path: bridges.write_rows(path, graph, samples),
        )
        return inputs.add_projection_note(result)
    columns = {
        str(name): (np.array(graph.states[name], object)[x] if name in graph.states else x).tolist()
        for name, x in samples.items()
    }
    result = CommandResult(lambda: format_table([*columns], columns.values()), {"samples": columns})
    return inputs.add_projection_note(result)


def run_likelihood(arguments: Namespace) -> CommandResult:
    """Compute the mean log-likelihood of CSV rows, conditional on any evidence.

    For a model of histograms, it is the log of the stored density, without normalisation.
    """
    inputs = QueryInputs(arguments)
    graph, query_arguments = inputs.graph, inputs.get_query_arguments(inputs.evidence)
    columns = [
        inputs.names.resolve_variable(name)
        for text in arguments.columns
        for name in ([text] if inputs.names.has_variable(text) else text.split(","))
    ]
    options = {name: getattr(arguments, name) for name in ("header", "encoding", "numbers")}
    rows = bridges.read_rows(arguments.rows, graph, columns=columns or None, **options)
    if not (row_count := len(next(iter(rows.values()), ()))):
        raise nfg.InputError(f"{arguments.rows}: there are no rows under the header")
    if not get_compiled_graph(graph):
        flat_graph = flatten_graph(graph, nfg.contract)  # The conversion raises for signed weights.
        convert_to_real_weights(flat_graph, EntryConverter.for_probabilities(flat_graph))
    if (log_z := nfg.log_partition(graph, **query_arguments)) == -math.inf:
        raise nfg.ImpossibleEvidenceError("the model, with the evidence, allows no configuration")
    # In older files, only the state names mark the histograms of a circuit or of its graph.
    is_circuit = inputs.is_circuit or IMPLICIT in graph.kinds
    is_histogram = parse_bins if is_circuit else has_density_bins
    is_density = any(map(is_histogram, graph.states.values()))
    if is_density and not (inputs.evidence or inputs.likelihoods):
        log_z = 0.0
    is_conflicting = np.zeros(row_count, bool)
    for name, state in inputs.evidence.items():
        is_conflicting |= ~np.isin(rows.get(name, state), [state, UNOBSERVED])
    log_likelihoods = (
        nfg.log_partition(
            graph, rows | inputs.evidence, likelihoods=inputs.likelihoods, memory=arguments.memory
        )
        - log_z
    )
    return inputs.add_projection_note(
        _report_likelihoods(np.where(is_conflicting, -math.inf, log_likelihoods))
    )


def _report_likelihoods(log_likelihoods: Floats) -> CommandResult:
    mean, impossible_count = float(log_likelihoods.mean()), int(np.isinf(log_likelihoods).sum())
    lines = [f"rows = {len(log_likelihoods):,}", f"mean log-likelihood = {mean:.14g}"]
    if impossible_count:
        first_row = log_likelihoods.argmin() + 1
        lines.append(f"impossible rows = {impossible_count:,} (the first is row {first_row:,})")
    return CommandResult(
        lambda: "\n".join(lines),
        {
            "mean_log_likelihood": to_json_float(mean),
            "rows": len(log_likelihoods),
            "impossible_rows": impossible_count,
        },
        lambda path: write_text(
            path, ["log_likelihood\n", *(f"{x}\n" for x in log_likelihoods.tolist())]
        ),
    )


def run_plan(arguments: Namespace) -> CommandResult:
    """Find a contraction order, for a model or for shapes in JSON."""
    options = {name: getattr(arguments, name) for name in ("seconds", "minimize", "seed", "memory")}
    if get_format_suffix(arguments.model) != ".json":
        inputs = QueryInputs(arguments)
        Evidence.from_arguments(inputs.visible_graph, inputs.evidence, None)
        if compiled := get_compiled_graph(inputs.graph):
            operation_count = int(compiled.factor.operations)
            text = f"a circuit is its own plan, of {operation_count:,} operations for each row"
            return CommandResult(
                lambda: text,
                {"log2_operations": math.log2(operation_count), "operations": operation_count},
            )
        plan = nfg.prepare(inputs.graph, inputs.evidence, **options).plan
    elif arguments.evidence or arguments.observe or arguments.device:
        raise nfg.InputError("evidence and --device apply to models, not to JSON shapes")
    else:
        plan = nfg.plan(*bridges.read_shapes(arguments.model), **options)
    names = ("operations", "largest_tensor", "peak_memory", "predicted_seconds", "ssa_path")
    fields = {name: getattr(plan, name) for name in (*names, "slices")}
    fields["sliced_labels"] = [str(label) for label in plan.sliced_labels]
    return CommandResult(
        lambda: str(plan), {"log2_operations": math.log2(plan.operations), **fields}
    )


def run_verify(arguments: Namespace) -> CommandResult:
    """Check each theorem that applies to a model, and report why the others were skipped."""
    if arguments.seed < 0:
        raise nfg.InputError(f"seed must be a non-negative integer, got {arguments.seed}")
    parse_bytes(arguments.memory)
    properties = {}
    if isinstance(model := read_model(arguments), nfg.NFG):
        checks = nfg.theorems.check_theorems(model, seed=arguments.seed, memory=arguments.memory)
    else:
        from bridges.circuits import theorems

        checks = theorems.check_theorems(model, arguments.seed)
        properties = theorems.check_properties(model)
    return _report_checks(checks, properties)


def _report_checks(
    checks: "list[nfg.theorems.Check]", properties: dict[str, "circuits.Verdict"]
) -> CommandResult:
    names, passed, errors, notes = zip(*checks, strict=True)
    results = map({True: "holds", False: "FAILS", None: "skipped"}.get, passed)
    error_texts = ("" if error is None else f"{error:.2g}" for error in errors)
    text = format_table(
        ["theorem", "result", "error", "note"], [names, results, error_texts, notes]
    )
    completed = [check for check in checks if check.passed is not None]
    fields: dict[str, object] = {
        "checks": [check._asdict() for check in completed],
        "skipped": [{"name": x.name, "reason": x.note} for x in checks if x.passed is None],
    }
    if properties:
        holds = {name: verdict.holds for name, verdict in properties.items()}
        verdict_texts = map({True: "yes", False: "no", None: "undecided"}.get, holds.values())
        columns = properties, verdict_texts, (verdict.reason for verdict in properties.values())
        text = f"{format_table(['property', 'holds', 'why not'], columns)}\n\n{text}"
        fields = {"properties": holds} | fields
    failure = "" if completed else "no theorem could be checked"
    if failed := [check.name for check in completed if not check.passed]:
        failure = f"these checks failed: {', '.join(failed)}"
    return CommandResult(lambda: text, fields, failure=failure)


def run_convert(arguments: Namespace) -> CommandResult:
    """Write a model in another format, or a circuit in another semantics."""
    model, suffix = read_model(arguments), get_format_suffix(arguments.target)
    if arguments.semantics:
        if arguments.semantics != "network" and suffix != ".nfg":
            raise nfg.InputError(f"only a .nfg file holds the {arguments.semantics} semantics")
        source = bridges.to_circuit(model) if isinstance(model, nfg.NFG) else model
        with as_input_errors():
            model = circuits.convert(source, arguments.semantics)
    bridges.write(arguments.target, model)
    unit, size = (
        ("factors", len(model.kinds)) if isinstance(model, nfg.NFG) else ("edges", model.size)
    )
    text = f"wrote {arguments.target}, from {len(model.sizes):,} variables and {size:,} {unit}"
    return CommandResult(lambda: text, {"variables": len(model.sizes), unit: size})
