"""Users' files and xarray objects as one labelled ensemble.

Each file gives pieces (`arrays`, `tabular`), which are dated, placed, named and converted there. Pieces
are joined into runs (`joining`), and runs into a lazy dataset (`assembly`).
"""

import lazy_loader

# The names are listed in __init__.pyi, and load on first use: running an emulator needs no reader.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
