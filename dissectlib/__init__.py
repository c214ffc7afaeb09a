"""What each hidden unit of a vision network detects, and how far to trust the answer.

Start with `load_concepts`, `load_network` and `dissect`. The examples in these docstrings take for granted
`import dissectlib as dl`, `import numpy as np` and `import pandas as pd`.
"""

import lazy_loader

__version__ = "0.2.0"
# __init__.pyi lists the names. Each is imported on first use, so that this package alone loads neither torch nor numba.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
