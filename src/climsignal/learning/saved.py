"""A saved model: JSON settings, safetensors weights and NetCDF fields. Loading one runs no code."""

import json
import shutil
from collections.abc import Mapping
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

FORMAT_VERSION = 1
SETTINGS_FILE, WEIGHTS_FILE, FIELDS_FILE = "model.json", "weights.safetensors", "fields.nc"


@dataclass(frozen=True)
class SavedModel:
    settings: dict[str, Any]
    weights: dict[str, Tensor]
    fields: xr.Dataset


def write_tensors(path: Path, tensors: Mapping[str, Tensor], metadata: dict[str, str] | None = None) -> None:
    save_file({name: t.detach().cpu().contiguous().clone() for name, t in tensors.items()}, path, metadata)


def write_model(folder: Path, kind: str, model: SavedModel) -> None:
    """Write into `folder`, which the caller has staged so that the model lands whole."""
    folder.mkdir(exist_ok=True)
    header = {"kind": kind, "format_version": FORMAT_VERSION, "climsignal_version": __version__}
    write_json(folder / SETTINGS_FILE, {**header, "settings": model.settings})
    write_tensors(folder / WEIGHTS_FILE, model.weights)
    shutil.copymode(folder / SETTINGS_FILE, folder / WEIGHTS_FILE)  # It is written for its owner alone.
    model.fields.to_netcdf(folder / FIELDS_FILE)


def read_model(folder: str | Path, kind: str) -> SavedModel:
    """Read a model of `kind`, which is `indicator` or `emulator`."""
    folder = Path(folder)
    remedy = f"Give the --out folder of `climsignal {kind} fit`."
    if not (folder / SETTINGS_FILE).is_file():
        raise InputError(f"{folder} is not a saved model: it has no {SETTINGS_FILE}. {remedy}")
    try:
        header = json.loads((folder / SETTINGS_FILE).read_text(encoding="utf-8"))
        found_kind, version, settings = header["kind"], int(header["format_version"]), header["settings"]
        saved = SavedModel(settings, load_file(folder / WEIGHTS_FILE), xr.load_dataset(folder / FIELDS_FILE))
    except (OSError, ValueError, KeyError, TypeError, SafetensorError) as cause:
        raise InputError(
            f"The model in {folder} is damaged ({cause}). Restore it or fit it again."
        ) from cause
    if found_kind != kind:
        raise InputError(f"{folder} holds an {found_kind}, not an {kind}. {remedy}")
    if version > FORMAT_VERSION:
        raise InputError(f"{folder} was saved in format {version} by a newer climsignal. Upgrade to open it.")
    return saved
