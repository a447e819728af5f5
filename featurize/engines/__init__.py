"""Run a network on the engine that is fastest for it here.

An engine is a module with a function `load(spec, precision)`: `cpu.engine` (our kernels), `onednn.engine`, `pytorch`,
`cuda` and `mps`. `runtime` is what extractors call, `choice` remembers the engine that won, and `trial` holds the
contest. `devices` finds a GPU that works.
"""
