"""Numerical checks of the theorems about normal factor graphs, on one graph."""

from nfg.theorems.runner import Check, check_theorems

__all__ = ["Check", "check_theorems"]
