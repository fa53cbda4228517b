"""Lowering of a graph and its evidence to a tensor network or a sparse program."""
