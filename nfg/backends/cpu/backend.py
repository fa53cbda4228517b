"""The CPU back end. Importing this module loads Numba."""

from collections.abc import Iterator

import numpy as np

from nfg.backends.base import BackendInputs, CostModel, pack_entries
from nfg.backends.cpu.buffers import bind_arrays
from nfg.backends.cpu.compiler import CpuExecutable
from nfg.backends.cpu.formats import CpuFormat, get_float_format
from nfg.backends.cpu.runner import CpuRun
from nfg.ir.steps import StepList
from nfg.numeric.scaled import Scaled, ScaledArray
from nfg.numeric.semirings import Semiring
from nfg.numeric.tables import Tables
from nfg.planning.network import Network
from nfg.runtime import buffer_pool, jit
from nfg.runtime.arrays import Ints


class CpuBackend:
    """The `Backend` that runs Numba kernels and BLAS on host memory."""

    def iterate_formats(self, tables: Tables, semiring: Semiring) -> Iterator[BackendInputs]:
        """Yield `tables` in their dtype, in double precision, and with an exponent per entry."""
        values = tables.values
        if values.dtype != object:
            yield self.create_inputs(tables, semiring)
            if values.dtype.names:
                return
            if values.dtype != (double := np.result_type(values, np.float64)):
                yield self.create_inputs(tables._replace(values=values.astype(double)), semiring)
        if semiring.scales:
            entries = pack_entries(Scaled.of(values))
            yield self.create_inputs(tables._replace(values=entries), semiring)

    get_format = staticmethod(get_float_format)

    def run_on_arrays(
        self,
        executable: CpuExecutable,
        number_format: CpuFormat,
        arrays: tuple[object, ...],
        network: Network,
    ) -> ScaledArray | None:
        """Run on `arrays` without copying them. Return None unless they are row-major NumPy arrays
        with the shapes of `network`, in the dtype and the range of `number_format`."""
        with CpuRun(executable, number_format) as run:
            if not bind_arrays(arrays, number_format.host_dtype, network, run.slots):
                return None
            try:
                run.compute_steps()
            except FloatingPointError:
                return None
            return run.read_output()

    def create_inputs(self, tables: Tables, semiring: Semiring) -> BackendInputs:
        """Return `tables` with the format of their dtype."""
        return BackendInputs(self, get_float_format(semiring, tables.values.dtype), tables)

    def get_cost_model(self, number_format: CpuFormat) -> CostModel:
        return number_format.cost_model

    def get_max_workspace_bytes(self) -> float:
        """Return the size of the pooled arena: fresh pages are slower than recomputation."""
        return buffer_pool.MAX_RETAINED_BYTES - (1 << 20)

    def compile_steps(
        self, steps: StepList, input_strides: Ints, number_format: CpuFormat
    ) -> CpuExecutable:
        jit.activate()
        return CpuExecutable.from_forward_steps(steps, input_strides)

    def start_run(self, executable: CpuExecutable, number_format: CpuFormat) -> CpuRun:
        jit.activate()
        return CpuRun(executable, number_format)

    def describe_job(
        self, executable: CpuExecutable, number_format: CpuFormat
    ) -> tuple[str, list[object]]:
        return "NativeSum", [number_format.algebra]


CPU = CpuBackend()
