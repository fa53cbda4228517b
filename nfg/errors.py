"""The exceptions that nfg raises. All derive from `NFGError`."""


class NFGError(Exception):
    """The base class of nfg's exceptions.

    Examples:
        >>> try:
        ...     NFG.from_factors([([1, 2], "x")], external="xx")
        ... except nfg.NFGError as error:
        ...     print(error)
        the external variable 'x' is listed twice
    """


class InputError(NFGError, ValueError):
    """A model, equation, path, file or evidence argument is invalid.

    Examples:
        >>> nfg.Semiring.modulo(1)
        Traceback (most recent call last):
        nfg.errors.InputError: modulus must be an integer greater than 1, got 1
    """


class UnknownNameError(InputError):
    """The model has no such variable, or the variable has no such state.

    Examples:
        >>> NFG.from_factors([([1, 2], ["rain"])]).alphabet("rian")
        Traceback (most recent call last):
        nfg.errors.UnknownNameError: the graph has no variable 'rian'; did you mean 'rain'?
    """


class TooLargeError(NFGError, MemoryError):
    """A job exceeds its memory limit or its time limit.

    Examples:
        >>> nfg.diagrams.symmetriser(2, 20)
        Traceback (most recent call last):
        nfg.errors.TooLargeError: count must be at most 7 to enumerate its permutations, got 20
    """


class RangeError(NFGError, OverflowError):
    """A value is outside the range of the requested number format.

    Examples:
        >>> z = nfg.contract(NFG.from_factors([(1e300, ()), (1e300, ())]))
        >>> float(z)  # doctest: +IGNORE_EXCEPTION_DETAIL
        Traceback (most recent call last):
        nfg.errors.RangeError: ...
    """


class UndefinedError(NFGError, ValueError):
    """The query is undefined for this model, such as the logarithm of a negative Z.

    Examples:
        >>> nfg.log_partition(NFG.from_factors([(-1, ())]))  # doctest: +IGNORE_EXCEPTION_DETAIL
        Traceback (most recent call last):
        nfg.errors.UndefinedError: ...
    """


class ImpossibleEvidenceError(UndefinedError):
    """Every configuration that is consistent with the evidence has weight 0.

    Examples:
        >>> graph = NFG.from_factors([([0, 1], "x")])
        >>> nfg.marginals(graph, {"x": 0})  # doctest: +IGNORE_EXCEPTION_DETAIL
        Traceback (most recent call last):
        nfg.errors.ImpossibleEvidenceError: ...
    """


class SignedWeightsError(UndefinedError):
    """A probabilistic query was applied to negative, complex or symbolic weights.

    Examples:
        >>> nfg.marginals(NFG.from_factors([([2, -1], "x")]))  # doctest: +IGNORE_EXCEPTION_DETAIL
        Traceback (most recent call last):
        nfg.errors.SignedWeightsError: ...
    """


class MissingExtraError(InputError, ImportError):
    """An optional dependency is not installed. The message has the command that installs it.

    Examples:
        >>> issubclass(nfg.MissingExtraError, ImportError)
        True
    """


def create_graph_type_error(value: object) -> InputError:
    """Return the error for a `value` that was passed where an `NFG` is required."""
    is_circuit = type(value).__module__.startswith("circuits.")
    constructor = "bridges.to_nfg" if is_circuit else "NFG.from_factors"
    return InputError(f"expected an NFG, not {type(value).__name__}; see {constructor}")
