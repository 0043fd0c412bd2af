"""What made a result: version, settings, seed and inputs."""

import json
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from climsignal import __version__


def provenance(settings: Mapping[str, Any], inputs: Iterable[str | Path] = ()) -> dict[str, Any]:
    """A JSON-ready record. `settings` includes the seed wherever there is one."""
    return {
        "climsignal_version": __version__,
        "settings": json.loads(json.dumps(dict(settings), default=str)),
        "inputs": [str(path) for path in inputs],
    }


def as_attributes(record: Mapping[str, Any]) -> dict[str, str]:
    """A provenance record as NetCDF attributes, which cannot nest."""
    return {key: value if isinstance(value, str) else json.dumps(value) for key, value in record.items()}
