"""Intermediate representations: programs with no memory layout and no device."""
