"""Score emulators on runs that they have not seen."""

from climsignal.emulator.scoring.comparing import compare
from climsignal.emulator.scoring.evaluation import evaluate, overall

__all__ = ["compare", "evaluate", "overall"]
