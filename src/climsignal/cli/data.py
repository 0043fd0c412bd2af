"""`climsignal inspect`."""

import typer

app = typer.Typer()
