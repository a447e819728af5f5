"""A convolutional network as a list of steps, for the engines that run it without its Python code.

`tracing` records what a forward pass does, `fusion` merges what one pass over memory can do, and `steps` has the types.
"""
