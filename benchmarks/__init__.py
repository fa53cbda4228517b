"""Benchmarks of nfg against other libraries. Run `python -m benchmarks --help`."""
