"""Bounds on optima and partition functions."""
