"""The execution of a step list by calls of an array library."""

from collections.abc import Iterator, Sequence
from typing import Self

import numpy as np

from nfg.backends.array_api.compiler import ArrayExecutable
from nfg.backends.array_api.formats import ArrayFormat, Tensor
from nfg.backends.base import pack_entries
from nfg.ir.steps import FORWARD
from nfg.numeric.scaled import Scaled, ScaledArray
from nfg.numeric.tables import Tables
from nfg.runtime.arrays import Array
from nfg.runtime.progress import ProgressBar


class ArrayRun:
    """The `Run` of the array back end."""

    def __init__(self, executable: ArrayExecutable, number_format: ArrayFormat) -> None:
        self._executable, self._format = executable, number_format
        self._tensors: list[Tensor] = [None] * len(executable.steps.tensors)
        self.addresses = np.zeros(len(self._tensors), np.int64)
        self._values: Tensor = None
        """All loaded tables as one tensor."""
        self._visited: set[int] = set()
        """The tensors to release once the current visits are over."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._tensors.clear()
        self._values = None

    def set_inputs(self, tensors: Sequence[Tensor]) -> None:
        """Use `tensors`, which are in the number format, as the inputs. Each may be too long."""
        self._tensors[: len(tensors)] = tensors

    def load_inputs(self, tables: Tables) -> None:
        if self._values is None:
            self._values = self._upload_values(tables.values)
            if (self._executable.steps.steps["kind"] != FORWARD).any():
                one = np.full(1, self._format.semiring.one, self._format.dtype)
                self._tensors[len(tables.starts)] = self._upload_values(one)
        ranges = zip(tables.starts.tolist(), tables.stops.tolist(), strict=True)
        self.set_inputs([self._values[start:stop] for start, stop in ranges])

    def measure_inputs(self) -> None:
        """Do nothing, since the number format was chosen from the range of all inputs."""

    def compute_steps(self, start: int = 0, stop: int | None = None) -> None:
        tensors, number_format = self._tensors, self._format
        while self._visited:
            tensors[self._visited.pop()] = None
        steps = self._executable.array_steps[start:stop]
        first_result = self._executable.steps.input_count + 1 + start
        with ProgressBar("contracting") as progress, self._detect_range_errors():
            for index, (indices, reductions, operation, released) in enumerate(steps):
                operands = [tensors[x] for x in indices]
                for side, reduction in reductions.items():
                    operands[side] = number_format.apply_operation(reduction, [operands[side]])
                assert operation, "a visit is not computed"
                tensors[first_result + index] = number_format.apply_operation(operation, operands)
                for operand in released:
                    tensors[operand] = None
                progress.report_progress(index / len(steps))

    def iterate_visits(self, start: int, stop: int) -> Iterator[tuple[int, int]]:
        """Yield one visit at a time, so that the host holds copies of only two tensors."""
        for index in range(start, stop):
            step = self._executable.array_steps[index]
            copies = [self._download_entries(self._tensors[x]) for x in step.operands]
            self.addresses[step.operands] = [copy.ctypes.data for copy in copies]
            self._visited.update(step.released)
            yield index, index + 1

    def get_output_tensor(self) -> ScaledArray:
        """Return the flat output of a forward pass, on the device."""
        return self._format.to_scaled_array(self._tensors[self._executable.output_tensors[0]])

    def read_output(self) -> ScaledArray:
        executable, namespace = self._executable, self._format.namespace
        if len(executable.output_tensors) == 1:
            output = self.get_output_tensor().map_arrays(namespace.to_numpy)
            return ScaledArray(np.require(output.mantissa, requirements="W"), output.exponent)
        outputs = [
            self._format.to_scaled_array(self._tensors[x]) for x in executable.output_tensors
        ]
        mantissa = namespace.to_numpy(namespace.module.concat([x.mantissa for x in outputs]))
        exponents = [x.exponent for x in outputs]
        if not self._format.is_plain:
            exponent: Array | int = namespace.to_numpy(namespace.module.concat(exponents))
        else:
            exponent = np.repeat(exponents, [x.shape[0] for x in outputs]) if any(exponents) else 0
        return ScaledArray(mantissa, exponent)[executable.output_indices]

    def _detect_range_errors(self) -> np.errstate:
        """Return a context in which NumPy raises `FloatingPointError` for floats out of range."""
        if self._format.dtype == object or self._format.namespace.name != "numpy":
            return np.errstate(all="ignore")
        return np.errstate(all="raise", under="raise" if self._format.semiring.scales else "ignore")

    def _upload_values(self, values: Array) -> Tensor:
        namespace = self._format.namespace
        if not values.dtype.names:
            return self._format.convert_inputs([namespace.convert_array(values.ravel())])[0]
        exponent = np.where(values["mantissa"], values["exponent"], 0)
        return ScaledArray(values["mantissa"], exponent).map_arrays(namespace.convert_array)

    def _download_entries(self, tensor: Tensor) -> Array:
        """Return the entries of `tensor` in the host dtype. A shared exponent is dropped."""
        host = self._format.to_scaled_array(tensor).map_arrays(self._format.namespace.to_numpy)
        if self._format.is_plain:
            return np.ascontiguousarray(host.mantissa)
        return pack_entries(Scaled.of(host.mantissa, host.exponent))
