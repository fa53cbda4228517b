"""The model and evidence that the options common to all queries specify."""

from argparse import Namespace
from collections.abc import Hashable
from functools import cached_property
from typing import TypedDict

import numpy as np

import bridges
import circuits
import nfg
from bridges.cli import resources
from bridges.cli.result import CommandResult
from bridges.formats import limits
from bridges.formats.codes import CODE_SUFFIXES
from bridges.formats.names import (
    VariableNames,
    get_state_label,
    get_visible_graph,
    resolve_uai_variable,
)
from bridges.formats.numbers import InvalidNumberError, parse_floats
from bridges.formats.text import get_format_suffix
from bridges.internals import UNOBSERVED, find_ambiguous_variables, get_resolver
from nfg.model.subgraphs import list_subgraphs


class QueryArguments(TypedDict):
    """The keyword arguments that every query function accepts."""

    evidence: dict[Hashable, int]
    likelihoods: dict[Hashable, list[float]]
    memory: str | None


def read_model(arguments: Namespace) -> "nfg.NFG | circuits.Circuit":
    """Read the graph or circuit in `arguments.model`."""
    model = bridges.read(
        arguments.model,
        variables=arguments.variables,
        orientation=arguments.orientation,
        table_order=arguments.table_order,
    )
    if isinstance(model, nfg.NFG) and get_format_suffix(arguments.model) == ".nfg":
        _check_state_count(arguments, model)
    return model


def _check_state_count(arguments: Namespace, graph: nfg.NFG) -> None:
    """Raise `TooLargeError` if a small `.nfg` file declares too many states for the command.

    `bridges.read` has no such limit, because it must open every file that was saved.
    """
    if (
        arguments.name == "convert"
        and not arguments.semantics
        and get_format_suffix(arguments.target) == ".nfg"
    ):
        return
    base_limit = limits.MAX_IMPLIED_NATIVE_STATES
    if arguments.name in ("marginals", "verify", "convert", "draw"):
        base_limit = limits.MAX_IMPLIED_LISTED_STATES
    state_count = sum(sum(subgraph.sizes.tolist()) for subgraph in list_subgraphs(graph))
    hint = f" in nfg {arguments.name}; bridges.read opens the file in Python"
    limits.SizeLimits(arguments.model, hint).check_count(state_count, "states", base_limit, 256)


def as_graph(model: "nfg.NFG | circuits.Circuit") -> nfg.NFG:
    return model if isinstance(model, nfg.NFG) else bridges.to_nfg(model)


class QueryInputs:
    """The model and evidence of a query command."""

    def __init__(self, arguments: Namespace) -> None:
        self.graph = as_graph(model := read_model(arguments))
        if arguments.device:
            resources.check_device(arguments.name, self.graph)
        self.visible_graph = get_visible_graph(self.graph)
        """A graph with only the variables that queries accept and return."""
        if len(set(map(str, self.visible_graph.variables))) < len(self.visible_graph.sizes):
            raise nfg.InputError(
                "two variable names have the same text, so only the Python API can distinguish them"
            )
        self._arguments, self.is_circuit = arguments, model is not self.graph
        self.samples = self._read_samples()
        """The evidence of each sample of the evidence file, with the `--observe` options."""
        self.likelihoods = self._parse_likelihoods(arguments.soft)
        is_unconditioned = model is self.graph and not (any(self.samples) or self.likelihoods)
        is_code = (
            is_unconditioned
            and not arguments.device
            and get_format_suffix(arguments.model) in CODE_SUFFIXES
        )
        self._code_path = arguments.model if is_code else None

    @property
    def evidence(self) -> dict[Hashable, int]:
        """The evidence, for a command that takes only one sample."""
        if len(self.samples) > 1:
            raise nfg.InputError(
                f"{self._arguments.evidence} has {len(self.samples):,} evidence samples, but "
                f"{self._arguments.name} takes one; contract, marginals, map and count take several"
            )
        return self.samples[0]

    def get_query_arguments(self, evidence: dict[Hashable, int]) -> QueryArguments:
        """Return the keyword arguments of a query with `evidence`."""
        memory = self._arguments.memory
        return {"evidence": evidence, "likelihoods": self.likelihoods, "memory": memory}

    def add_projection_note(self, result: CommandResult) -> CommandResult:
        """Record in `result` that the model's projection, if it has one, is not applied."""
        if (projection := self.graph.projection) is None:
            return result
        variable_count = len(self.visible_graph.sizes)
        note = (
            f"note: the file's projection onto {len(projection):,} of {variable_count:,} "
            "variables is not applied; only nfg count applies it"
        )
        return result._replace(
            format_text=lambda: f"{result.format_text()}\n{note}",
            fields=result.fields | {"projection_applied": False},
        )

    def _read_samples(self) -> list[dict[Hashable, int]]:
        path = self._arguments.evidence
        states_by_index = bridges.read_evidence(path) if path else {}
        variables = [resolve_uai_variable(self.visible_graph, index) for index in states_by_index]
        rows = np.atleast_2d(np.array([*states_by_index.values()], np.int64).T).tolist()
        samples = [
            {x: state for x, state in zip(variables, row, strict=True) if state != UNOBSERVED}
            for row in rows
        ]
        for name, text in map(self._split_pair, self._arguments.observe):
            state = get_resolver(self.visible_graph, name).resolve_value(
                text, self._arguments.numbers
            )
            for sample in samples:
                if (earlier := sample.setdefault(name, state)) != state:
                    raise nfg.InputError(
                        f"variable {name!r} is observed as both {earlier} and {state}"
                    )
        ambiguous = find_ambiguous_variables(self.visible_graph)
        for sample in samples:
            sample |= {
                name: nfg.as_state_indices(sample[name]) for name in ambiguous & sample.keys()
            }
        return samples

    def _parse_likelihoods(self, pairs: list[str]) -> dict[Hashable, list[float]]:
        likelihoods: dict[Hashable, list[float]] = {}
        for name, text in map(self._split_pair, pairs):
            if name in likelihoods:
                raise nfg.InputError(f"variable {name!r} is given --soft twice")
            try:
                likelihoods[name] = parse_floats(text.split(",")).tolist()
            except InvalidNumberError as error:
                raise nfg.InputError(f"the weights of {name!r}: {error.message}") from None
        return likelihoods

    @cached_property
    def codeword_count(self) -> int | None:
        """The size of an unconditioned code, computed from its rank without any contraction."""
        orientation = self._arguments.orientation
        return self._code_path and bridges.read_code(self._code_path, orientation=orientation).size

    @cached_property
    def names(self) -> VariableNames:
        return VariableNames(self.visible_graph)

    def _split_pair(self, pair: str) -> tuple[Hashable, str]:
        """Split `NAME=VALUE`, where either side may contain an equals sign."""
        separator_indices = [index for index, character in enumerate(pair) if character == "="]
        index = next(
            (index for index in separator_indices if self.names.has_variable(pair[:index])),
            separator_indices[0],
        )
        return self.names.resolve_variable(pair[:index]), pair[index + 1 :]

    def format_assignment(self, assignment: dict[Hashable, int]) -> dict[str, int | str]:
        return {
            str(x): get_state_label(self.visible_graph, x, state) for x, state in assignment.items()
        }
