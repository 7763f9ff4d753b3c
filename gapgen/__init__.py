"""Jigsaw-puzzle datasets whose pieces look like eroded archaeological fragments."""

import lazy_loader

__version__ = "0.3.0"

# The public names are listed in __init__.pyi, and each is imported on first use.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
