"""`climsignal emulator evaluate`."""

import typer

app = typer.Typer()
