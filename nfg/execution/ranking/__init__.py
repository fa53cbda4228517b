"""Exact comparison of the configurations that floating-point sums cannot order."""
