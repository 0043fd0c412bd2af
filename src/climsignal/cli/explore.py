"""`climsignal explore`."""

import webbrowser
from contextlib import suppress
from typing import Annotated

import typer

from climsignal.cli.options import Device, Forcing, parse_years

app = typer.Typer()


@app.command()
def explore(
    model: Annotated[str, typer.Argument(metavar="MODEL", help="A saved emulator.")] = "builtin:world",
    forcing: Forcing = None,
    years: Annotated[
        str | None, typer.Option(metavar="FIRST:LAST", help="Changes count from the first 20 of them.")
    ] = None,
    port: Annotated[int, typer.Option(min=0, max=65535, help="On 127.0.0.1. 0 takes any free one.")] = 8150,
    no_browser: Annotated[bool, typer.Option("--no-browser", help="Only print the address.")] = False,
    device: Device = "auto",
) -> None:
    """Open a page on which to move a slider and see what injection does to a country."""
    from climsignal.explore.explorer import Explorer

    span = parse_years(years, "--years") if years else None
    with Explorer(model, forcing, years=span, port=port, device=device) as explorer:
        typer.echo(f"The explorer is at {explorer.url} until you press Ctrl+C.")
        if not no_browser:
            webbrowser.open(explorer.url)
        with suppress(KeyboardInterrupt):
            explorer.wait()
