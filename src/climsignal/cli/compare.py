"""`climsignal emulator compare`."""

import typer

app = typer.Typer()
