"""The conversion of a run's flat output to the result that users see."""

from nfg.backends.base import NumberFormat
from nfg.execution.contraction import Contraction
from nfg.numeric.aliases import ContractionResult
from nfg.numeric.scaled import ScaledArray, convert_if_in_range
from nfg.runtime.arrays import DType


def convert_output(
    contraction: Contraction,
    output: ScaledArray,
    labels: list[int],
    number_format: NumberFormat,
    precision: DType | None,
) -> ContractionResult:
    """Return the flat `output`, whose `labels` are listed from the outermost, with its axes.

    A scaled result has the dtype `precision` if it fits, else float64, and else it is a `Scaled`.
    """
    values = contraction.arrange_output(output.mantissa, number_format.zero, labels)
    if getattr(exponent := output.exponent, "ndim", 0):
        return convert_if_in_range(
            values, contraction.arrange_output(exponent, 0, labels), precision
        )
    if exponent or (output.mantissa.dtype != precision and number_format.is_scaled):
        return convert_if_in_range(values, exponent, precision)
    return values
