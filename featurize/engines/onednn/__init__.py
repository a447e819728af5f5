"""oneDNN, which comes with PyTorch, on weights that are packed once. In bfloat16 it uses Intel's AMX unit.

`packed` has its two operations, and `engine` puts a network on them: as a `graph` if it can be traced, or else
by its `layers`.
"""
