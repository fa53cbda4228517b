"""Process-level services: threads, memory and time limits, progress, and JIT compilation."""
