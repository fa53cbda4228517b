"""The inputs of the benchmarks."""

import json
import math
from collections.abc import Hashable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import opt_einsum

import bridges
import nfg

type Reference = dict[str, Any]
"""The entry of one model in a `reference.json`, which is untyped JSON."""
type ContractionPath = list[tuple[int, ...]]


class EinsumProblem(NamedTuple):
    """A contraction with single-character labels, which the peers require."""

    inputs: list[str]
    output: str
    sizes: dict[str, int]

    @classmethod
    def from_labels[Label: Hashable](
        cls, inputs: Iterable[Iterable[Label]], output: Iterable[Label], sizes: Mapping[Label, int]
    ) -> Self:
        """Return the problem with each label of `sizes` replaced by a character."""
        symbols = {label: opt_einsum.get_symbol(index) for index, label in enumerate(sizes)}
        *terms, result = ("".join(symbols[label] for label in term) for term in [*inputs, output])
        return cls(terms, result, {symbols[label]: size for label, size in sizes.items()})

    @property
    def equation(self) -> str:
        return f"{','.join(self.inputs)}->{self.output}"

    @property
    def shapes(self) -> list[tuple[int, ...]]:
        return [tuple(self.sizes[label] for label in term) for term in self.inputs]

    def generate_arrays(self) -> list[np.ndarray]:
        """Return random positive operands, scaled to a result near 1 so that no peer overflows."""
        rng = np.random.default_rng(0)
        summed_sizes = [size for label, size in self.sizes.items() if label not in self.output]
        scale = math.exp(-sum(map(math.log, summed_sizes)) / len(self.inputs))
        return [np.array(scale * rng.uniform(0.5, 1.5, shape)) for shape in self.shapes]


def read_network(data_directory: Path, name: str) -> EinsumProblem:
    """Return the tensor network `name` of `data_directory`."""
    path = data_directory / "networks" / f"{name}.json"
    return EinsumProblem.from_labels(*bridges.read_shapes(path))


def build_grid(row_count: int, column_count: int) -> EinsumProblem:
    """Return a square lattice of binary variables with a factor on each bond."""
    sites = np.arange(row_count * column_count).reshape(row_count, column_count)
    bonds = [*zip(sites[:, :-1].flat, sites[:, 1:].flat, strict=True)]
    bonds += zip(sites[:-1].flat, sites[1:].flat, strict=True)
    return EinsumProblem.from_labels(bonds, [], dict.fromkeys(sites.flat, 2))


def find_models(
    data_directory: Path, file_format: str, answer_key: str, match: str
) -> Iterator[tuple[str, Path, Reference]]:
    """Yield the name, path and reference of each `file_format` model that has `answer_key`."""
    directory, prefix = data_directory / "models", f"{file_format}/"
    for name, reference in json.loads((directory / "reference.json").read_text())["files"].items():
        if name.startswith(prefix) and answer_key in reference and match in name:
            yield name.removeprefix(prefix).split(".")[0], directory / name, reference


def read_uai_evidence(data_directory: Path, reference: Reference) -> dict[int, int]:
    """Return the evidence that `reference` names, if any."""
    name = reference.get("evidence_file")
    return bridges.read_evidence(data_directory / "models" / name) if name else {}


def list_factors(graph: nfg.NFG) -> list[tuple[np.ndarray, tuple[Hashable, ...]]]:
    """Return the dense table and the scope of each factor of `graph`."""
    vertices = map(graph.vertex, range(len(graph.kinds)))
    return [(np.array(vertex.factor), vertex.variables) for vertex in vertices]


def condition_model(
    graph: nfg.NFG, evidence: dict[int, int]
) -> tuple[EinsumProblem, list[np.ndarray], float]:
    """Return `graph` as a problem for the peers, its operands, and the log of the removed scale.

    `evidence` and one-state variables are sliced away, and each table is divided by its maximum.
    """
    sizes = dict(zip(graph.variables, graph.sizes.tolist(), strict=True))
    fixed_states = {name: 0 for name, size in sizes.items() if size == 1} | evidence
    inputs, arrays, log_scale = [], [], 0.0
    for table, scope in list_factors(graph):
        table = table[tuple(fixed_states.get(name, slice(None)) for name in scope)]
        inputs.append([name for name in scope if name not in fixed_states])
        arrays.append(np.array(table / (table.max() or 1), order="C"))
        log_scale += math.log(table.max() or 1)
    used_sizes = {name: sizes[name] for scope in inputs for name in scope}
    isolated_variables = sizes.keys() - used_sizes.keys() - fixed_states.keys()
    log_scale += sum(math.log(sizes[name]) for name in isolated_variables)
    return EinsumProblem.from_labels(inputs, [], used_sizes), arrays, log_scale
