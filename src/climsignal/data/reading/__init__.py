"""Users' files and xarray objects as one labelled ensemble.

Files and objects take one path. `stores` opens them alike. `arrays` and `tabular` cut them into pieces
(`records`), each of which is dated (`time_axis`), placed (`space`), named (`naming`, `runs`) and converted
(`values`). `joining` makes runs of the pieces, and `assembly` a lazy dataset of the runs.
"""

import lazy_loader

# The names are listed in __init__.pyi, and load on first use: running an emulator needs no reader.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
