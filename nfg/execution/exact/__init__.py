"""Exact contraction of integers, fractions and polynomials."""
