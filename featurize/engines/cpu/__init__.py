"""Kernels that are compiled for this processor.

A traced network's way: `lowering` makes it a `plan` of steps with packed weights, `kernels` writes code for each step,
and `native` runs it. `dense` lends the matrix product to networks that stay in PyTorch.
`engine` drives both.
"""
