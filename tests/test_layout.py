import ast
import inspect
import re
import subprocess
import sys
from pathlib import Path

import climsignal
from climsignal.accessor import Accessor

PACKAGE = Path(climsignal.__file__).parent
LAYERS = ["runtime", "stats", "sphere", "data", "synthetic", "learning", "indicator", "emulator"]
LAYERS += ["attribution", "assessment", "report", "explore", "workflows", "cli"]


def imported_layers(layer):
    nodes = (
        node for path in (PACKAGE / layer).rglob("*.py") for node in ast.walk(ast.parse(path.read_bytes()))
    )
    modules = {node.module for node in nodes if isinstance(node, ast.ImportFrom)}
    return {module.split(".")[1] for module in modules if module.startswith("climsignal.")}


def test_imports_point_up_the_layers_only():
    for index, layer in enumerate(LAYERS):
        assert imported_layers(layer) <= set(LAYERS[: index + 1]), layer
    assert "indicator" not in imported_layers("emulator")


def test_help_needs_no_heavy_library():
    command = [sys.executable, "-X", "importtime", "-m", "climsignal", "emulator", "fit", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.rsplit("|", 1)[-1].strip() for line in done.stderr.splitlines()}
    assert "typer" in imported and not imported & {"torch", "xarray", "matplotlib", "numpy"}


def test_every_public_name_resolves():
    assert all(callable(getattr(climsignal, name)) for name in climsignal.__all__)
    assert {"Emulator", "Indicator", "assess", "fetch"} <= set(climsignal.__all__) <= set(dir(climsignal))


def test_every_public_function_class_and_method_lists_its_parameters():
    public = [getattr(climsignal, name) for name in climsignal.__all__]
    for kind in [Accessor, *filter(inspect.isclass, public)]:
        members = (getattr(kind, name) for name in vars(kind) if not name.startswith("_"))
        public += filter(callable, members)
    unlisted = {}
    for thing in public:
        if thing is not climsignal.InputError:
            section = (inspect.getdoc(thing) or "").partition("Parameters\n----------\n")[2]
            headings = re.findall(r"^\**(\w+(?:, \w+)*)(?: :.*)?$", section, re.MULTILINE)
            listed = {"self", *", ".join(headings).split(", ")}
            unlisted[thing.__qualname__] = set(inspect.signature(thing).parameters) - listed
    assert "Emulator.run" in unlisted
    assert not {name: lacking for name, lacking in unlisted.items() if lacking}
