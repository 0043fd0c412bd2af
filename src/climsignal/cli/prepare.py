"""`climsignal prepare`."""

import typer

app = typer.Typer()
