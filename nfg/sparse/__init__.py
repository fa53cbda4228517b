"""Sparse, layered and determinantal factors."""
