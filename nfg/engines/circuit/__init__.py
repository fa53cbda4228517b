"""The engine that evaluates sparse programs."""
