"""Fixtures and Hypothesis settings for all tests."""

from pathlib import Path

import pytest
from hypothesis import settings

from nfg.execution import einsum
from nfg.runtime import jit

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def activate_jit():
    """Select the Numba back end by default."""
    jit.activate()


@pytest.fixture(params=["numpy", "numba"])
def each_backend(request, activate_jit, monkeypatch):
    """Run a test once on the NumPy back end and once on the Numba back end."""
    einsum._plan_equation_cached.cache_clear()
    if request.param == "numpy":
        monkeypatch.setattr(jit, "_is_active", False)
        monkeypatch.setattr(jit, "LOAD_SECONDS", float("inf"))


@pytest.fixture
def write_file(tmp_path):
    """Return a function that writes `content` to `tmp_path / name` and returns the path."""

    def write_content(name, content):
        path = Path(tmp_path, name)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return str(path)

    return write_content
