"""Conversion between circuits and graphs."""
