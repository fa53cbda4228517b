"""The interface that every back end implements. All dense queries are written against it."""

from collections.abc import Hashable, Iterator
from typing import Any, NamedTuple, Protocol, Self

import numpy as np

from nfg.errors import RangeError
from nfg.ir.steps import StepList
from nfg.numeric.aliases import Entry
from nfg.numeric.scaled import ZERO_EXPONENT, Scaled, ScaledArray
from nfg.numeric.semirings import Semiring
from nfg.numeric.tables import Tables
from nfg.runtime.arrays import Array, DType, Ints


class CostModel(NamedTuple):
    """The memory and time of a back end in one number format."""

    entry_bytes: float
    memory_factor: float = 1
    """Its peak memory, as a multiple of the peak of the tensors themselves."""
    slowdown: float = 1
    """Its time, as a multiple of that of the CPU kernels in float64."""
    step_seconds: float = 0
    """The fixed overhead of one step."""
    library_name: str = ""
    """The array library that holds the tensors, unless that is NumPy."""
    free_bytes: float | None = None
    """The free memory of its device, or None if it uses host memory."""


class NumberFormat(Protocol):
    """A semiring together with a representation of its values."""

    @property
    def semiring_name(self) -> str:
        """The name of the semiring."""

    @property
    def host_dtype(self) -> DType:
        """The dtype of an entry in host memory: a record if each entry has an exponent."""

    @property
    def zero(self) -> Entry:
        """The mantissa of the semiring's zero."""

    @property
    def is_scaled(self) -> bool:
        """Whether results may have a nonzero exponent."""

    @property
    def program_key(self) -> Hashable:
        """Formats with equal keys share their executables."""

    def add_on_host(self, total: Array, values: Array) -> Array:
        """Return the semiring sum of two arrays of mantissas. It may overwrite `total`."""


class Executable(Protocol):
    """A compiled step list."""

    @property
    def steps(self) -> StepList:
        """The steps as they are executed. A back end may split a sum over several steps."""

    @property
    def strides(self) -> Ints:
        """For each element of `steps.labels`, the stride of that label in its tensor."""

    @property
    def workspace_entries(self) -> int:
        """The peak number of entries of the intermediate tensors."""

    @property
    def output_labels(self) -> list[int]:
        """The labels of the output of a forward pass, from the outermost axis."""

    def compile_variant(self, steps: StepList) -> "Executable":
        """Compile a transformation of `self.steps`, which must be a forward pass."""


class Run(Protocol):
    """The memory of one execution. Leaving its `with` block releases that memory.

    Its methods raise `FloatingPointError` if a value is outside the range of the number format.
    """

    def __enter__(self) -> Self: ...

    def __exit__(self, *exception: object) -> None: ...

    @property
    def addresses(self) -> Ints:
        """The host address of each tensor that `iterate_visits` has made available."""

    def load_inputs(self, tables: Tables) -> None:
        """Use `tables` as the inputs. Successive slices differ only in `tables.starts`."""

    def measure_inputs(self) -> None:
        """Check the range of the inputs once, for all slices of them that are loaded later."""

    def compute_steps(self, start: int = 0, stop: int | None = None) -> None:
        """Compute the steps from `start` to `stop`, none of which is a visit."""

    def iterate_visits(self, start: int, stop: int) -> Iterator[tuple[int, int]]:
        """Yield subranges of the visits from `start` to `stop`, with their operands on the host."""

    def read_output(self) -> ScaledArray:
        """Return the flat output in NumPy arrays, which the next computation may overwrite."""


class Backend[F: NumberFormat, E: Executable](Protocol):
    """A device, and the kernels that run steps on it."""

    def iterate_formats(self, tables: Tables, semiring: Semiring) -> Iterator["BackendInputs"]:
        """Yield the floating-point `tables` in number formats of increasing range."""

    def get_cost_model(self, number_format: F) -> CostModel:
        """Return the memory and time of runs in `number_format`."""

    def get_max_workspace_bytes(self) -> float:
        """Return the size above which recomputing tensors is faster than storing them."""

    def compile_steps(self, steps: StepList, input_strides: Ints, number_format: F) -> E:
        """Compile the forward pass `steps`, for inputs whose labels have `input_strides`."""

    def start_run(self, executable: E, number_format: F) -> Run:
        """Allocate a run of `executable`."""

    def describe_job(self, executable: E, number_format: F) -> tuple[str, list[object]]:
        """Return the name and the parameters that identify a sum of slices in a checkpoint."""


class BackendInputs(NamedTuple):
    """Tables in a number format, and the back end that supports that format."""

    backend: Backend[Any, Any]  # Each back end has its own types of format and executable.
    number_format: NumberFormat
    tables: Tables

    @property
    def cost_model(self) -> CostModel:
        """The cost model of the back end in this number format."""
        return self.backend.get_cost_model(self.number_format)


def pack_entries(values: Scaled) -> Array:
    """Return the flat array `values` as records of a mantissa and an exponent."""
    mantissa = values.mantissa
    records = np.empty(len(mantissa), get_entry_scaled_dtype(mantissa.dtype))
    records["mantissa"] = mantissa
    records["exponent"] = np.where(mantissa, values.exponent, ZERO_EXPONENT)
    return records


def get_entry_scaled_dtype(dtype: DType) -> DType:
    """Return the dtype of records that have a mantissa of `dtype` and an exponent."""
    return np.dtype([("mantissa", dtype), ("exponent", np.int64)])


def create_overflow_error(semiring: Semiring) -> RangeError:
    """Return the error for a sum of log-weights or costs that exceeds the range of float64."""
    advice = f"write {semiring.literals[0]} for an impossible entry"
    return RangeError(f"a sum of entries overflows float64; {advice}")
