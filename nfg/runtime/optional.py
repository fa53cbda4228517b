"""Imports of optional dependencies."""

import importlib
from types import ModuleType

from nfg.errors import MissingExtraError


def import_optional(module_name: str, purpose: str) -> ModuleType:
    """Import `module_name`, or raise a `MissingExtraError` that says `purpose` requires it."""
    try:
        return importlib.import_module(module_name)
    except ModuleNotFoundError as error:
        package = module_name.partition(".")[0]
        if error.name != package:
            raise
        raise MissingExtraError(f"{purpose} needs {package}; run: pip install {package}") from None
