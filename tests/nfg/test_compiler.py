"""Lazy compilation, the SIMD vector type, and the private layouts that compiled code reads."""

import os
import shutil
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import numba
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import nfg
from nfg.backends.cpu.buffers import bind_arrays
from nfg.backends.cpu.ranges import SLOT_DTYPE
from nfg.planning.network import Network
from nfg.runtime import jit
from nfg.runtime.jit import compilation
from nfg.runtime.jit.simd import SimdVector, compute_exp2, get_binary_exponent
from nfg.runtime.jit.vectorization import (
    BATCH_LANE_COUNT,
    allocate_vectors,
    as_pointers,
    reduce_max,
    select_if_less,
    select_max,
    select_min,
)

PACKAGE = Path(nfg.__file__).parent


@pytest.fixture
def run_kernel_process(tmp_path, monkeypatch):
    """Return a function that runs a kernel from a copy of the package, and returns its stderr."""
    shutil.copytree(PACKAGE, tmp_path / "nfg", ignore=shutil.ignore_patterns("__pycache__"))
    monkeypatch.delenv("NUMBA_CACHE_DIR", raising=False)
    code = (
        "import numpy as np; from nfg.runtime import jit; from nfg.planning import tree;"
        "jit.activate(); tree.compute_post_order(np.array([[0, 1]]))"
    )
    command = [sys.executable, "-c", code]
    return lambda: subprocess.run(command, cwd=tmp_path, check=True, capture_output=True).stderr


def test_compilation_is_logged_cached_and_repeated_after_an_edit(run_kernel_process, tmp_path):
    assert b"and is cached" in run_kernel_process()
    assert b"compiling" not in run_kernel_process()
    os.utime(tmp_path / "nfg" / "planning" / "forest.py")
    assert b"nfg: compiling" in run_kernel_process()


@pytest.mark.skipif(sys.platform != "linux", reason="XDG_CACHE_HOME applies only to Linux")
def test_kernel_runs_without_a_writable_cache_directory(run_kernel_process, tmp_path, monkeypatch):
    blocking_file = tmp_path / "nfg" / "planning" / "__pycache__"
    blocking_file.touch()  # Unlike a permission bit, a regular file also blocks root.
    monkeypatch.setenv("XDG_CACHE_HOME", str(blocking_file))
    assert b"set NUMBA_CACHE_DIR" in run_kernel_process()


def test_import_loads_no_slow_dependency():
    code = "import sys, nfg; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"bridges", "numba", "psutil", "pymetis", "scipy", "tqdm"} & set(modules)


def compile_uncached(function):
    compilation.register_callees(jit._pending_callees)
    return numba.njit(function, **compilation.JIT_OPTIONS)


def test_private_nrt_option_disables_allocation():
    with pytest.raises(numba.TypingError, match="NRT"):
        compile_uncached(lambda length: np.empty(length)[0])(1)


def test_jitable_methods_dispatch_on_the_class():
    @jit.jitable_methods
    class Adder(NamedTuple):
        operand: int

        def apply_operand(self, value):
            return value + self.operand

    @jit.jitable_methods
    class Multiplier(NamedTuple):
        operand: int

        def apply_operand(self, value):
            return value * self.operand

    kernel = compile_uncached(lambda x, y: (x.apply_operand(5), y.apply_operand(5)))
    assert kernel(Adder(3), Multiplier(3)) == (8, 15)


def evaluate_operations(operands, results):
    values, outputs = as_pointers((operands, results))
    x, y = values[0], values[1]
    outputs[0] = (x * y + 0.1) / y - x
    outputs[1] = select_if_less(x, 0.0, 1.0, y)
    outputs[2] = select_max(x, y)
    outputs[3] = select_min(0.5, x)
    return reduce_max(x)


def test_vector_lanes_equal_compiled_and_interpreted_scalars():
    operands, results = allocate_vectors(2, BATCH_LANE_COUNT), allocate_vectors(4, BATCH_LANE_COUNT)
    operands[:] = np.random.default_rng(0).normal(size=operands.shape)
    operands[1, 0] = np.nan
    kernel = compile_uncached(evaluate_operations)
    assert kernel(operands, results) == operands[0].max()
    for lane in range(BATCH_LANE_COUNT):
        for function in kernel, evaluate_operations:
            expected = np.empty(4)
            assert function(operands[:, lane].copy(), expected) == operands[0, lane]
            assert_array_equal(results[:, lane], expected)


def test_vector_exponent_operations_match_frexp():
    vector_type = SimdVector(numba.float64, 4, allows_fusion=True)

    def round_to_power_of_two(array):
        (values,) = as_pointers((array,), vector_type)
        values[1] = get_binary_exponent(values[0], -2000.0)
        values[2] = compute_exp2(values[1])

    array = allocate_vectors(3, 4)
    array[0] = -3.0, 1e-300, 1.7e308, 0.0
    compile_uncached(round_to_power_of_two)(array)
    exponents = np.frexp(array[0, :3])[1] - 1
    assert_array_equal(array[1:], [[*exponents, -2000], [*np.ldexp(1.0, exponents), 0]])


def bind_operands(matrix):
    """Bind a vector of 3 entries and `matrix`, whose expected shape is (2, 3)."""
    network = Network(*map(np.array, ([0, 1, 3], [1, 0, 1], [2, 3], [0])))
    arrays, slots = (np.ones(3), matrix), np.zeros(2, SLOT_DTYPE)
    return bind_arrays(arrays, np.dtype(float), network, slots), arrays, slots


def test_tuple_and_ndarray_layouts_are_unchanged():
    is_bound, arrays, slots = bind_operands(np.ones((4, 3))[1:3])
    assert is_bound
    assert slots["address"].tolist() == [array.ctypes.data for array in arrays]
    assert slots["entries"].tolist() == [3, 6]


INCOMPATIBLE_MATRICES = {
    "type": np.ma.ones((2, 3)),
    "dtype": np.ones((2, 3), np.int64),
    "rank": np.ones((2, 3, 1)),
    "shape": np.ones((3, 2)),
    "order": np.ones((2, 3), order="F"),
    "alignment": np.zeros(49, np.uint8)[1:].view(float).reshape(2, 3),
}


@pytest.mark.parametrize("difference", INCOMPATIBLE_MATRICES)
def test_bind_arrays_rejects_an_incompatible_array(difference):
    assert not bind_operands(INCOMPATIBLE_MATRICES[difference])[0]
