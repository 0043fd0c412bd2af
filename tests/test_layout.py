import ast
import subprocess
import sys
from pathlib import Path

import climsignal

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
