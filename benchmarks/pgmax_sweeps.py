"""The PGMax worker of the suite `propagation`. It needs an older JAX, in a separate interpreter.

It reads a model as JSON from stdin, and writes the seconds of a sweep and the beliefs to stdout.
"""

import itertools
import json
import sys
from collections import defaultdict
from collections.abc import Iterator

import jax
import numpy as np
from pgmax import fgraph, fgroup, infer, vgroup

from benchmarks.sweep_time import SHORT_SWEEP_COUNT, measure_sweep_seconds

LOG_ZERO = -1e4
"""The substitute for log 0. A much lower value cancels every digit of a float32 message."""


def group_factors(
    variables: vgroup.NDVarArray, scopes: list[list[int]], log_tables: list[np.ndarray]
) -> Iterator[fgroup.EnumFactorGroup]:
    """Yield a group for each table shape, without the entries that are zero in all its factors."""
    factors_by_shape = defaultdict(list)
    for scope, table in zip(scopes, log_tables, strict=True):
        factors_by_shape[table.shape].append(([variables[index] for index in scope], table))
    for shape, factors in factors_by_shape.items():
        log_entries = np.array([table.ravel() for _, table in factors])
        is_used = (log_entries > LOG_ZERO).any(0)
        configurations = np.array([*itertools.product(*map(range, shape))])[is_used]
        group_scopes = [scope for scope, _ in factors]
        yield fgroup.EnumFactorGroup(group_scopes, configurations, log_entries[:, is_used])


def main() -> None:
    model = json.load(sys.stdin)
    sizes, scopes = np.array(model["sizes"]), model["scopes"]
    with np.errstate(divide="ignore"):
        log_tables = [np.maximum(np.log(table), LOG_ZERO) for table in model["tables"]]
    variables = vgroup.NDVarArray(num_states=sizes, shape=sizes.shape)
    graph = fgraph.FactorGraph(variables)
    for group in group_factors(variables, scopes, log_tables):
        graph.add_factors(group)
    engine = infer.build_inferer(graph.bp_state, backend="bp")
    initial_state = engine.init()
    propagate = jax.jit(lambda state, limit: engine.run(state, limit, 0.0, 1.0), static_argnums=1)

    def run_sweeps(sweep_count: int) -> int:
        propagate(initial_state, sweep_count).ftov_msgs.block_until_ready()
        return sweep_count

    log_beliefs = engine.get_beliefs(propagate(initial_state, SHORT_SWEEP_COUNT))
    padded_beliefs = np.array(infer.get_marginals(log_beliefs)[variables])
    beliefs = padded_beliefs[np.arange(sizes.max()) < sizes[:, None]]
    json.dump([measure_sweep_seconds(run_sweeps), beliefs.tolist()], sys.stdout)


if __name__ == "__main__":
    main()
