"""Score an emulator on runs that it has not seen."""

from climsignal.emulator.scoring.evaluation import evaluate
from climsignal.emulator.scoring.summary import overall

__all__ = ["evaluate", "overall"]
