"""The partition function."""

from nfg.engines.base import MemoryLimit, Query
from nfg.inference.dispatch import evaluate_partition
from nfg.inference.prepared import Model
from nfg.lowering.evidence import EvidenceLike
from nfg.numeric.aliases import ContractionResult
from nfg.numeric.semirings import Semiring, find_semiring
from nfg.runtime.arrays import DeviceArray, Floats
from nfg.runtime.deadline import enforce_time_limit


@enforce_time_limit
def contract(
    graph: Model,
    semiring: str | Semiring = "sum-product",
    evidence: EvidenceLike = None,
    *,
    likelihoods: EvidenceLike = None,
    memory: MemoryLimit = None,
) -> ContractionResult:
    """Return the partition function Z: the product of all factors, summed over the edges.

    Args:
        graph: A graph, or the result of `nfg.prepare`.
        semiring: "sum-product", "log", "min-sum", "max-sum", "max-product", "boolean",
            "min-count", "polynomial", or a `Semiring`.
        evidence: The states of some variables, by index or name. A column of states makes a batch
            of rows, with -1 where a variable is unobserved. An observed half-edge has no axis in Z.
        likelihoods: Soft evidence: a weight for each state of some variables, or rows of weights.
        memory: Bytes, or text such as "2GB". A job that needs more, or more than the system has,
            is sliced to fit.

    Returns:
        A NumPy array with an axis for the batch and for each half-edge, or a scalar. Integers and
        fractions stay exact, as Python numbers if int64 is too small. float32 becomes float64 if
        its range is too small, and outside the range of float64 the result is a `Scaled`. Floats of
        PyTorch, JAX or CuPy give an array of that library, through which gradients flow.

    Raises:
        InputError: If an argument is invalid, or an entry is not an element of `semiring`.
        SignedWeightsError: If "max-product", or a semiring of logarithms on a graph of weights,
            meets a negative or complex weight.
        RangeError: If the signs of a transform cancel Z in floating point.
        TooLargeError: If the job exceeds the memory limit or the time limit.

    Examples:
        >>> bond = [[10.0, 1.0], [1.0, 10.0]]
        >>> ring = NFG.from_factors((bond, (i, (i + 1) % 3)) for i in range(3))
        >>> print(nfg.contract(ring), nfg.contract(ring, "min-sum"))
        2060.0 12.0
        >>> nfg.contract(ring, evidence={0: [0, 0, 1], 1: [0, 1, -1]})
        array([1010.,   20., 1030.])
    """
    query = Query("contract", evidence, likelihoods, memory, find_semiring(semiring))
    return evaluate_partition(graph, query)


@enforce_time_limit
def log_partition(
    graph: Model,
    evidence: EvidenceLike = None,
    *,
    likelihoods: EvidenceLike = None,
    memory: MemoryLimit = None,
) -> float | Floats | DeviceArray:
    """Return the natural logarithm of Z, summed over the half-edges that are not observed.

    Tables are weights unless the graph declares otherwise.

    Args:
        graph: A graph, or the result of `nfg.prepare`.
        evidence: The states of some variables, or a batch of them, as for `nfg.contract`.
        likelihoods: A weight for each state of some variables, or rows of weights.
        memory: The memory limit: bytes, or text such as "2GB".

    Returns:
        A float, which is -inf if Z is 0, or an array of them for a batch. Floats of PyTorch, JAX
        or CuPy give an array of that library.

    Raises:
        InputError: If an argument is invalid.
        UndefinedError: If Z is negative, complex or symbolic. `nfg.contract` returns such a Z.
        RangeError: If the signs of a transform cancel Z in floating point.
        TooLargeError: If the job exceeds the memory limit or the time limit.

    Examples:
        >>> ring = NFG.from_factors(([[10, 1], [1, 10]], (i, (i + 1) % 400)) for i in range(400))
        >>> round(nfg.log_partition(ring), 8)
        959.15810912
    """
    return evaluate_partition(graph, Query("log_partition", evidence, likelihoods, memory))
