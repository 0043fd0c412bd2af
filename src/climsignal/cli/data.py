"""`climsignal inspect` and `prepare`."""

import typer

app = typer.Typer()
