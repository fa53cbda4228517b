"""The engines that answer queries, and the selection of one for a graph."""
