"""What `caption` may use of `featurize` besides the public names. `for_caption.pyi` lists it.

These names are no promise to other programs. Each is imported when it is first used.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__package__, __file__)
