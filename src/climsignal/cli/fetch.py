"""`climsignal fetch`."""

import typer

app = typer.Typer()
