"""The earlier name of `layer_shapes`."""

from featurize.engines.layer_shapes import layer_shapes as survey

__all__ = ["survey"]
