"""Find forced climate change, emulate Earth system models and assess interventions."""

from importlib import import_module
from importlib.metadata import version
from typing import Any

__version__ = version("climsignal")

# Resolved on first use, so that `climsignal --help` need not wait for torch.
_HOMES = {
    "InputError": "climsignal.runtime.errors",
    "open_ensemble": "climsignal.data.reading",
    "open_static": "climsignal.data.reading",
    "prepare": "climsignal.data.preparing",
    "read_forcing": "climsignal.data.forcing",
    "SyntheticEarth": "climsignal.synthetic.earth",
    "Indicator": "climsignal.indicator.indicator",
    "Emulator": "climsignal.emulator.emulator",
    "evaluate": "climsignal.emulator.scoring",
    "assess": "climsignal.assessment.assessing",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'climsignal' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)
