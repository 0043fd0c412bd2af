"""The report of `emulator evaluate`."""

from climsignal.report.evaluation.page import evaluation_report

__all__ = ["evaluation_report"]
