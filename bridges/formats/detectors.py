"""The detector error models of stim."""

import re
from typing import Any

from bridges.formats import limits
from bridges.formats.numbers import parse_complement
from bridges.formats.text import PathLike, read_text
from nfg import NFG, InputError, Parity, TooLargeError
from nfg.runtime.optional import import_optional

MAX_VARIABLES = 10**7
"""The limit on errors, detectors and observables after unrolling `repeat` blocks."""
MAX_UNROLLED_WORDS = 10 * MAX_VARIABLES
MAX_REPEAT_DEPTH = 100

_TAG_OR_COMMENT = r"\[(?<=[A-Za-z]\[)[^\]\n]*\]?|#.*"
_BRACE = r"(?i)\brepeat(?:\([^(){}]*\))?\s*(\d{1,20})\s*\{|[{}]"
_SHIFT = r"(?i)shift_detectors(?:\([^()]*\))?\s*(\d{1,20})"
_EXTREME_ERROR = (
    r"(?i)error\(\s*(?!0\.0{0,99}[1-8]\d*\)|\d\.?\d*e-(?:0?[2-9]|[1-9]\d)\))([^()\s]+)\s*\)"
)
"""Matches each error unless its probability is evidently far from both 1 and underflow."""
_VARIABLES_PER_BYTE, _WORDS_PER_BYTE = 8, 64

type DetectorErrorModel = Any
"""A `stim.DetectorErrorModel`. stim is optional, so its types are not available."""


def read_detector_model(path: PathLike) -> NFG:
    """Read a `.dem` file with stim."""
    text = re.sub(_TAG_OR_COMMENT, "", read_text(path, comment_pattern="#.*"))
    stim = import_optional("stim", f"{path}: reading it")
    size_limits = limits.SizeLimits(path, "; bridges.from_detector_model takes larger models")
    size_limits.check_length(text)
    try:
        word_count = _count_unrolled_words(text)
        size_limits.check_count(
            word_count, "words when unrolled", limits.MAX_IMPLIED_STATES, _WORDS_PER_BYTE
        )
        model = stim.DetectorErrorModel(re.sub(_EXTREME_ERROR, _tag_complement, text) + "\n")
        base_limit = limits.MAX_IMPLIED_VARIABLES // 2
        size_limits.check_count(
            _count_variables(model), "errors and detectors", base_limit, _VARIABLES_PER_BYTE
        )
        return _build_graph(model, has_complement_tags=True)
    except (ValueError, IndexError) as error:
        raise InputError(f"{path}: {error}") from None


def from_detector_model(model: DetectorErrorModel) -> NFG:
    """Convert a stim detector error model to a graph whose Z is the probability of its half-edges.

    Args:
        model: A `stim.DetectorErrorModel`. A decomposed error is one event.

    Returns:
        A graph whose half-edges are the detectors "D0", "D1", ... and then the observables "L0",
        "L1", .... Each is the parity of the errors "E0", "E1", ... that flip it.

    Raises:
        InputError: `repeat` blocks are nested more than 100 deep.
        TooLargeError: The unrolled model has more than 10 million errors and detectors.

    Examples:
        >>> import stim  # doctest: +SKIP
        >>> model = stim.DetectorErrorModel("error(0.25) D0")  # doctest: +SKIP
        >>> nfg.contract(bridges.from_detector_model(model))  # doctest: +SKIP
        array([0.75, 0.25])
    """
    _count_unrolled_words(re.sub(_TAG_OR_COMMENT, "", str(model)))
    return _build_graph(model, has_complement_tags=False)


def _tag_complement(error: re.Match[str]) -> str:
    """Carry 1 - p through stim as a tag, because stim rounds p to float64."""
    return f"error[{parse_complement(error[1])!r}]({error[1]})"


def _count_unrolled_words(text: str) -> int:
    """Count the words of `text` after unrolling, and check the limits that stim lacks.

    stim recurses on blocks, and its counts wrap at 2^64.
    """
    repetitions, word_count, total_shift, position = [1], 0, 0, 0
    for brace in re.finditer(_BRACE, text + "}"):
        body, position = text[position : brace.start()], brace.end()
        word_count += repetitions[-1] * (len(body.split()) + 1)
        total_shift += repetitions[-1] * sum(map(int, re.findall(_SHIFT, body)))
        if brace[0] != "}":
            repetitions.append(repetitions[-1] * max(int(brace[1] or 1), 1))
        elif len(repetitions) > 1:
            repetitions.pop()
        if len(repetitions) > MAX_REPEAT_DEPTH + 1:
            raise InputError(f"repeat blocks are nested over {MAX_REPEAT_DEPTH} deep")
        if word_count > MAX_UNROLLED_WORDS:
            raise TooLargeError(f"the repeat blocks unroll to over {MAX_UNROLLED_WORDS:,} words")
    if total_shift >= 2**62:
        raise TooLargeError(f"shift_detectors adds up to {total_shift:,}, and the limit is 2^62")
    return word_count


def _count_variables(model: DetectorErrorModel) -> int:
    return int(model.num_errors + model.num_detectors + model.num_observables)


def _build_graph(model: DetectorErrorModel, has_complement_tags: bool) -> NFG:
    if (variable_count := _count_variables(model)) > MAX_VARIABLES:
        raise TooLargeError(
            f"the model has {variable_count:,} errors and detectors, "
            f"and the limit is {MAX_VARIABLES:,}"
        )
    errors_by_target: dict[str, list[str]] = {
        f"D{index}": [] for index in range(model.num_detectors)
    }
    errors_by_target |= {f"L{index}": [] for index in range(model.num_observables)}
    factors: list[tuple[list[float] | Parity, list[str]]] = []
    for instruction in model.flattened():
        if instruction.type == "error":
            [probability], name = instruction.args_copy(), f"E{len(factors)}"
            is_tagged = has_complement_tags and instruction.tag
            factors.append(
                ([float(instruction.tag) if is_tagged else 1 - probability, probability], [name])
            )
            for target in str(instruction).rpartition(")")[2].split():
                errors = errors_by_target.get(target, [])  # The separator ^ flips nothing.
                if errors[-1:] == [name]:  # Two flips by one error cancel.
                    errors.pop()
                else:
                    errors.append(name)
    factors += [(Parity(2), [*errors, name]) for name, errors in errors_by_target.items()]
    return NFG.from_factors(
        factors, errors_by_target, sizes=dict.fromkeys(errors_by_target, 2), entries="weights"
    )
