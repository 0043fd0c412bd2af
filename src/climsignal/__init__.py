"""Find forced climate change, emulate Earth system models and assess interventions."""

import sys
from importlib.metadata import version
from pathlib import Path

import lazy_loader

__version__ = version("climsignal")

# The public names are listed in __init__.pyi, where editors see them. Each is imported on first use.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

# The command needs no accessor. It loads NumPy only after it has set up the thread pools, and not for --help.
if [Path(program).stem for program in sys.orig_argv[-len(sys.argv) :][:1]] != ["climsignal"]:
    import climsignal.accessor  # noqa: F401
