"""Kernels that are compiled for this processor.

A network's way: `tracing` reads its layers, `lowering` makes them a `plan` of steps with packed weights, `kernels`
writes code for each step, `target` compiles that, and `native` runs it. `compiled` drives all this and checks the
result, which `storage` keeps in the cache. `dense` lends the matrix product to networks that stay in PyTorch.
"""
