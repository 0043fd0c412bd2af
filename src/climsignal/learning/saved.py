"""A saved model: JSON settings, safetensors weights and NetCDF fields. Loading one runs no code."""

import hashlib
import json
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import xarray as xr
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from torch import Tensor

from climsignal import __version__
from climsignal.runtime.errors import InputError
from climsignal.runtime.writing import write_json

FORMAT_VERSION = 3
SETTINGS_FILE, WEIGHTS_FILE, FIELDS_FILE = "model.json", "weights.safetensors", "fields.nc"


@dataclass(frozen=True)
class SavedModel:
    settings: dict[str, Any]
    weights: dict[str, Tensor]
    fields: xr.Dataset
    format_version: int = FORMAT_VERSION
    """The format that it was read from. It is always written in the present one."""

    def weights_under(self, prefix: str) -> dict[str, Tensor]:
        """Those named `prefix.NAME`, by NAME."""
        start = f"{prefix}."
        return {name.removeprefix(start): one for name, one in self.weights.items() if name.startswith(start)}


def write_tensors(path: Path, tensors: Mapping[str, Tensor], metadata: dict[str, str] | None = None) -> None:
    save_file({name: t.detach().cpu().contiguous().clone() for name, t in tensors.items()}, path, metadata)


def write_model(folder: Path, kind: str, model: SavedModel) -> None:
    """Write into `folder`, which the caller has staged so that the model lands whole."""
    folder.mkdir(exist_ok=True)
    write_tensors(folder / WEIGHTS_FILE, model.weights)
    model.fields.to_netcdf(folder / FIELDS_FILE)
    header = {"kind": kind, "format_version": FORMAT_VERSION, "climsignal_version": __version__}
    write_json(folder / SETTINGS_FILE, {**header, "sha256": _checksums(folder), "settings": model.settings})
    shutil.copymode(folder / SETTINGS_FILE, folder / WEIGHTS_FILE)  # It is written for its owner alone.


def read_model(folder: str | Path, kind: str) -> SavedModel:
    """Read a model of `kind`, which is `indicator` or `emulator`. Format 1 has no checksums to verify."""
    folder = Path(folder)
    remedy = f"Give the --out folder of `climsignal {kind} fit`."
    if not (folder / SETTINGS_FILE).is_file():
        raise InputError(f"{folder} is not a saved model: it has no {SETTINGS_FILE}. {remedy}")
    with refusing_damage(folder, OSError, SafetensorError):
        header = json.loads((folder / SETTINGS_FILE).read_text(encoding="utf-8"))
        if header["kind"] != kind:
            raise InputError(f"{folder} holds an {header['kind']}, not an {kind}. {remedy}")
        if (version := int(header["format_version"])) > FORMAT_VERSION:
            raise InputError(
                f"{folder} was saved in format {version} by a newer climsignal. Upgrade to open it."
            )
        for name, found in _checksums(folder).items() if version > 1 else ():
            if found != header["sha256"][name]:
                raise ValueError(f"{name} does not match its checksum")
        weights, fields = load_file(folder / WEIGHTS_FILE), xr.load_dataset(folder / FIELDS_FILE)
        return SavedModel(header["settings"], weights, fields, version)


@contextmanager
def refusing_damage(folder: str | Path, *others: type[Exception]) -> Iterator[None]:
    """Turn the errors that come of a missing or malformed entry into a refusal."""
    errors: tuple[type[Exception], ...] = (ValueError, LookupError, TypeError, *others)
    try:
        yield
    except InputError:
        raise
    except errors as cause:
        raise InputError(
            f"The model in {folder} is damaged ({cause}). Restore it or fit it again."
        ) from cause


def _checksums(folder: Path) -> dict[str, str]:
    checksums = {}
    for name in (WEIGHTS_FILE, FIELDS_FILE):
        with (folder / name).open("rb") as file:
            checksums[name] = hashlib.file_digest(file, "sha256").hexdigest()
    return checksums
