"""Semirings, number types and array containers."""
