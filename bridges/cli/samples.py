"""Running a query for each sample of a UAI evidence file."""

from collections.abc import Callable

import nfg
from bridges.cli.inputs import QueryArguments, QueryInputs
from bridges.cli.result import CommandResult
from bridges.formats.results import write_solutions


def run_for_each_sample(
    inputs: QueryInputs, run_query: Callable[[QueryArguments], CommandResult], task: str = ""
) -> CommandResult:
    """Call `run_query` with the arguments of each evidence sample, and combine the results.

    Each sample is a separate query: in a batch, a variable that only some samples observe is not
    sliced, which can make the contraction far wider. `task` heads the UAI result file.
    """
    results = []
    for index, evidence in enumerate(inputs.samples, 1):
        try:
            results.append(run_query(inputs.get_query_arguments(evidence)))
        except nfg.NFGError as error:
            if len(inputs.samples) == 1:
                raise
            raise type(error)(f"evidence sample {index}: {error}") from None

    def write_output(path: str) -> None:
        write_solutions(path, task, [x.format_solution() for x in results if x.format_solution])

    def format_text() -> str:
        return "\n\n".join(f"sample {i}\n{x.format_text()}" for i, x in enumerate(results, 1))

    if len(results) == 1:
        return results[0]._replace(write_output=write_output)
    return CommandResult(format_text, {"rows": [result.fields for result in results]}, write_output)
