"""The `climsignal` command. Commands import their work when called, so that help is instant."""

import atexit
import codecs
import errno
import gc
import io
import logging
import sys
from typing import Annotated, Any, Literal

import typer

from climsignal import __version__
from climsignal.cli import assess, compare, data, demo, emulator, evaluate, explore, fetch, indicator, prepare
from climsignal.cli.assume import add_assume_option
from climsignal.report.options import figure_options
from climsignal.runtime.errors import InputError
from climsignal.runtime.notices import logger
from climsignal.runtime.progress import console
from climsignal.runtime.threads import configure_thread_pools

_REMEDIES = {
    **dict.fromkeys((errno.ENOSPC, errno.EDQUOT), "Free some space, on the disk of TMPDIR too."),
    **dict.fromkeys((errno.ENAMETOOLONG, errno.ELOOP, errno.ENOTDIR), "Check the path."),
    **dict.fromkeys((errno.EACCES, errno.EROFS), "Choose a place that you may use."),
}

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
for commands in (demo.app, data.app, prepare.app, fetch.app, assess.app, explore.app):
    app.add_typer(commands)
for commands in (evaluate.app, compare.app):
    emulator.app.add_typer(commands)
app.add_typer(indicator.app, name="indicator", help="Attribute warming, and date maps.", no_args_is_help=True)
app.add_typer(emulator.app, name="emulator", help="Learn a climate model, and run it.", no_args_is_help=True)
add_assume_option(app)


def _print_version(asked: bool) -> None:
    if asked:
        typer.echo(__version__)
        raise typer.Exit


@app.callback()
def _root(
    context: typer.Context,
    label: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=TEXT", help="Your own words for a name in every figure. May be repeated."),
    ] = None,
    vector: Annotated[
        Literal["pdf", "svg", "none"], typer.Option(help="The format of each figure beside its PNG.")
    ] = "pdf",
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Find forced climate change, emulate Earth system models and assess interventions."""
    labels = dict(pair.partition("=")[::2] for pair in label or ())
    if not all(name and text for name, text in labels.items()):
        raise InputError('Write each --label as NAME=TEXT, such as --label "tas=Temperature".')
    context.with_resource(figure_options(labels=labels, vector=vector))


class _NoticeHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        console.print(f"Note: {record.getMessage()}")


def _nearest_characters(problem: Any) -> tuple[str, int]:
    """What a console that lacks a character shows instead: CO2 for CO₂, and - for a minus sign."""
    from anyascii import anyascii

    return anyascii(problem.object[problem.start : problem.end]), problem.end


_NEAREST = "climsignal.nearest"
codecs.register_error(_NEAREST, _nearest_characters)


def _tune_process() -> None:
    configure_thread_pools()
    # Sweeping the libraries' own objects for cycles, as they load and at exit, is a quarter of start-up.
    gc.set_threshold(50_000, 20, 20)
    atexit.register(gc.freeze)


def main(arguments: list[str] | None = None) -> None:
    if arguments is None:
        _tune_process()
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors=_NEAREST)
    handler = _NoticeHandler()
    logger.addHandler(handler)
    try:
        app(arguments, prog_name="climsignal")
    except InputError as problem:
        console.print(f"Error: {problem}")
        sys.exit(2)
    except OSError as problem:
        if problem.errno not in _REMEDIES:
            raise
        console.print(f"Error: {problem}. {_REMEDIES[problem.errno]}")
        sys.exit(2)
    finally:
        logger.removeHandler(handler)
