"""Learn captions from a store of features, write them, and score them.

`__init__.pyi` lists the public names, which keep working in later releases. All else may change.
Each name is imported when it is first used, so that scoring loads no network.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
