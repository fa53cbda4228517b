"""The protocol of implicit factors that the circuit engine evaluates directly."""

import abc

import numpy as np

from nfg.execution.sparse.formats import ScaledColumns, SparseFormat
from nfg.model.factors import ImplicitFactor
from nfg.runtime.arrays import Array, Ints


class ContractibleFactor(ImplicitFactor):
    """An implicit factor that can contract itself with a vector on each port.

    A `vectors` argument has a row for each state of each port, and a column for each evaluation.
    Every query can be answered from `close`; the other members are optional.

    Attributes:
        radii: The interpolation radii to try, in order, when terms cancel in float64.
        has_direct_sampler: Whether `draw` is implemented.
    """

    radii: tuple[float, ...] = (1.0,)
    has_direct_sampler = False

    @property
    def is_contractible(self) -> bool:
        return True

    @property
    @abc.abstractmethod
    def description(self) -> str:
        """The noun phrase for the factor in error messages."""

    @abc.abstractmethod
    def close(self, vectors: Array, numbers: SparseFormat, with_shares: bool) -> ScaledColumns:
        """Contract the factor with each column of `vectors`.

        Args:
            vectors: The concatenated vectors of all ports, already in the format `numbers`.
            numbers: The number format of the computation.
            with_shares: Whether to compute the unnormalized marginals too.

        Returns:
            Z in row 0, and if `with_shares`, the part of Z with each state in the later rows.
        """

    def is_rounding(self, vectors: Array) -> Array:
        """Return, for each column of `vectors`, whether Z is within the weights' rounding error."""
        return np.zeros(vectors.shape[1], bool)

    def draw(self, vector: Array, chances: Array) -> Ints:
        """Return a sample given `vector` for each column of the uniform variates `chances`."""
        raise NotImplementedError(f"{type(self).__name__} has no direct sampler")
