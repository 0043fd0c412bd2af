"""An MkDocs hook that writes the reference pages of the Python API, the command line and a study's keys."""

import inspect
import pkgutil
import re

import griffe
import typer
from mkdocs.structure.files import File
from typer.cli import get_docs_for_click

import climsignal
from climsignal.cli.main import app


def on_files(files, config):
    for path, text in {"reference/python.md": _python(), "reference/command-line.md": _commands()}.items():
        files.append(File.generated(config, path, content=text))
    return files


def on_page_markdown(markdown, **_):
    """A study's tables are TOML, so mkdocstrings' Python types would only confuse their readers."""
    return re.sub(r"^::: (climsignal\.assessment\.study\.\S+)$", _keys, markdown, flags=re.MULTILINE)


def _keys(directive: re.Match) -> str:
    docstring = griffe.Docstring(inspect.getdoc(pkgutil.resolve_name(directive[1])))
    lead, keys = docstring.parse("numpy", warnings=False)
    rows = (
        f"| `{key.name.replace(', ', '`, `')}` | {' '.join(key.description.split())} |" for key in keys.value
    )
    return "\n".join([lead.value, "", "| Key | Meaning |", "|---|---|", *rows])


def _python() -> str:
    public = [getattr(climsignal, name) for name in sorted(climsignal.__all__, key=str.lower)]
    homes = [f"{thing.__module__}.{thing.__qualname__}" for thing in public]
    lead = (
        "# Python\n\nImport each of these from `climsignal`. `Accessor` is `.climsignal` on xarray objects."
    )
    return "\n\n::: ".join([lead, *homes, "climsignal.accessor.Accessor"])


def _commands() -> str:
    command = typer.main.get_command(app)
    page = get_docs_for_click(
        obj=command, ctx=typer.Context(command), name="climsignal", title="Command line"
    )
    # Typer cuts each summary in these lists short, and the headings list the commands anyway.
    return re.sub(r"\*\*Commands\*\*:\n\n(\* .*\n)+", "", page)
