"""The set-up of the examples in docstrings and in the manual."""

import importlib.util

import pytest

import bridges
import circuits
import nfg

collect_ignore = ["docs/reference.md"]  # Its examples run from their docstrings.


@pytest.fixture(autouse=True)
def _define_example_names(doctest_namespace):
    """Examples may use these names without importing them."""
    doctest_namespace.update(nfg=nfg, circuits=circuits, bridges=bridges, NFG=nfg.NFG)


def pytest_collection_modifyitems(items):
    """Skip the examples that import stim, which some interpreters have no release of."""
    if importlib.util.find_spec("stim"):
        return
    for item in items:
        examples = item.dtest.examples if isinstance(item, pytest.DoctestItem) else ()
        if any("import" in example.source and "stim" in example.source for example in examples):
            item.add_marker(pytest.mark.skip(reason="could not import 'stim'"))
