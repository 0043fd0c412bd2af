"""`climsignal indicator fit` and `apply`."""

import typer

app = typer.Typer()
