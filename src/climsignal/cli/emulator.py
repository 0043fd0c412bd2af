"""`climsignal emulator fit` and `run`."""

import typer

app = typer.Typer()
