"""Grid and pose metrics, prediction files and result files."""

import lazy_loader

# The names in __init__.pyi import torch, which `evaluate` does not need, so each is imported on
# first use.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
