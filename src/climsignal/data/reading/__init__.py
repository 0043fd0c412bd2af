"""Users' files as one labelled ensemble.

Each file gives pieces (`arrays`, `tabular`), which are dated, placed, named and converted there. Pieces
are joined into runs (`joining`), and runs into a lazy dataset (`assembly`).
"""

from climsignal.data.reading.opening import open_ensemble, open_static
from climsignal.data.reading.paths import expand_paths
from climsignal.data.reading.summary import summarise

__all__ = ["expand_paths", "open_ensemble", "open_static", "summarise"]
