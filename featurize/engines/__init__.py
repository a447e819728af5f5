"""Run a network on a device: plain PyTorch, or our own CPU kernels where they are faster."""
