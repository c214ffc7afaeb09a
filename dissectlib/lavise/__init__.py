"""LaViSE (Yang, Kim and Joo 2022): naming filters from an open vocabulary, and comparing two groups of images."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
