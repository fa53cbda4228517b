"""Pictures of graphs, circuits, plans and reports."""
