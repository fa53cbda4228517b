"""Evaluation of a sparse program as a job over batch rows, for workers and checkpoints."""

import weakref
from collections.abc import Callable, Generator, Iterable

import numpy as np

from nfg.execution.slicing.checkpoints import compute_digest
from nfg.execution.slicing.jobs import Chunk, ChunkedJob, PartialResult
from nfg.ir.sparse_program import SparseProgram
from nfg.numeric.scaled import Scaled, ScaledArray
from nfg.runtime import settings
from nfg.runtime.arrays import Array, Floats

type ProgramEvaluator = Callable[[SparseProgram, Array], ScaledArray]
"""Returns the outputs and the binary exponent for each column of inputs."""

ROWS_PER_ITEM = 64
"""The number of rows in one item of a job. It is a multiple of the kernels' tile width."""
MAX_CHUNK_ENTRIES = 1 << 22
"""The limit on the inputs plus outputs of a chunk that has more than one item."""
TERM_SECONDS = 3e-10
"""The predicted time of one term for one row."""

_DIGESTS = weakref.WeakKeyDictionary[SparseProgram, str]()


class BatchJob(ChunkedJob):
    """Evaluates a program on `inputs`, which has a column for each row of the batch.

    A partial result lists the outputs and the exponents of each finished chunk, alternately.
    """

    unit, has_objects = "rows", False

    def __init__(
        self, evaluate: ProgramEvaluator, program: SparseProgram, inputs: Array, key: str
    ) -> None:
        """`key` identifies `evaluate` in a checkpoint."""
        self._evaluate, self._program, self._inputs, self._key = evaluate, program, inputs, key
        self._settings = settings.ResourceSettings(device=settings.get_settings().device)
        self.item_count = -(-inputs.shape[1] // ROWS_PER_ITEM)
        item_entries = ROWS_PER_ITEM * (program.input_count + len(program.outputs))
        self.block_size = max(MAX_CHUNK_ENTRIES // item_entries, 1)

    def _get_inputs(self, chunk: Chunk) -> Array:
        return self._inputs[:, chunk.start * ROWS_PER_ITEM : chunk.stop * ROWS_PER_ITEM]

    def compute_chunks(self, chunks: Iterable[Chunk]) -> Generator[PartialResult, None, None]:
        for chunk in chunks:
            with settings.use_settings(self._settings):
                result = self._evaluate(self._program, self._get_inputs(chunk))
            yield [result.mantissa, result.exponent]

    def combine_results(
        self, total: PartialResult, part: PartialResult, chunk: Chunk
    ) -> PartialResult:
        total.extend(part)
        return total

    def predict_item_seconds(self) -> float:
        operation_count = self._program.node_count + len(self._program.terms.targets)
        return ROWS_PER_ITEM * TERM_SECONDS * operation_count

    def compute_digest(self) -> str:
        program = self._program
        if program not in _DIGESTS:
            weights = Scaled.of(program.terms.weights)
            arrays = *program.terms[:3], weights.mantissa, weights.exponent, program.outputs
            _DIGESTS[program] = compute_digest(program.input_count, *arrays)
        input_digests = (
            compute_digest(self._get_inputs(chunk)) for chunk in self.iterate_chunks(0)
        )
        return compute_digest(self._key, _DIGESTS[program], *input_digests)

    def compute_outputs(self) -> tuple[Array, Floats]:
        """Run the job, and return the outputs and the exponents of all rows."""
        total = self.run_chunks()
        return np.hstack(total[::2]), np.concatenate(total[1::2])
