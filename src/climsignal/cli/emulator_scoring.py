"""`climsignal emulator evaluate` and `compare`."""

import typer

app = typer.Typer()
