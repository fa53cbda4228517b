"""Evaluation of sparse programs."""
