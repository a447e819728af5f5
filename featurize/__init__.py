"""Turn videos into features, in a Zarr store.

`__init__.pyi` lists the public names, which keep working in later releases. All else may change.
Each name is imported when it is first used, so that reading a store loads no network or codec.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
