"""One query for each kind of job in a checkpoint. The tables have the same bits on any platform."""

import itertools

import numpy as np

import nfg

PAIRS = list(itertools.combinations(range(9), 2))


def create_graph(scale=1, external=(), entries=None):
    tables = [np.array([[2, 1], [3, 1 + a + 9 * b]]) * scale for a, b in PAIRS]
    return nfg.NFG.from_factors(zip(tables, PAIRS, strict=True), external, entries=entries)


def run_on_device(memory):
    with nfg.resources(device="cpu"):
        return nfg.contract(create_graph(0.125, (4, 2)), memory=memory)


def list_best_costs(memory):
    graph = create_graph(0.125, entries="costs")
    return [x.log_weight for x in nfg.best_configurations(graph, 3, memory=memory)]


QUERIES = {
    "open": lambda memory: nfg.contract(create_graph(0.125, (7, 1, 4)), memory=memory),
    "overflow": lambda memory: nfg.log_partition(create_graph(2.0**200), memory=memory),
    "min_sum": lambda memory: nfg.contract(
        create_graph(0.5, (3, 0), "costs"), "min-sum", memory=memory
    ),
    "modular": lambda memory: nfg.contract(
        create_graph(), nfg.Semiring.modulo(1009), memory=memory
    ),
    "gradient": lambda memory: nfg.gradient(create_graph(0.125), memory=memory),
    "best": lambda memory: (
        nfg.best_configuration(create_graph(0.125, entries="costs"), memory=memory).log_weight
    ),
    "top": list_best_costs,
    "integers": lambda memory: float(nfg.contract(create_graph(), memory=memory)),
    "optima": lambda memory: nfg.count_optima(create_graph(entries="costs"), memory=memory),
    "sample": lambda memory: nfg.sample(create_graph(0.125), 5, seed=1, memory=memory)[3],
    "device": run_on_device,
}
