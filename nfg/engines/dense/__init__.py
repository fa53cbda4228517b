"""The engine that contracts dense tensors."""
