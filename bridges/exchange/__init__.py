"""Graphs and plans, to and from other libraries. Each library is imported on use."""
