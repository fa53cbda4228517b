"""The normal factor graph: an immutable description in flat arrays, and operations on it."""
