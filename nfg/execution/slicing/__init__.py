"""Sliced contractions: their plans, jobs, workers and checkpoints."""
