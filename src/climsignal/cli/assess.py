"""`climsignal assess`."""

import typer

app = typer.Typer()
