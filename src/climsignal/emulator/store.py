"""Emulators in folders, a user's own or built in: the saved format and its migrations."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import torch
import xarray as xr
from numcodecs import Blosc
from torch import Tensor

from climsignal.emulator.drivers.format1 import driver_states
from climsignal.emulator.model import ClimateModel
from climsignal.emulator.response.format1 import response_states
from climsignal.emulator.settings import EmulatorSettings
from climsignal.emulator.years import MONTHS
from climsignal.learning.saved import SETTINGS_FILE, SavedModel, read_model, refusing_damage, write_model
from climsignal.runtime.errors import InputError
from climsignal.sphere.cells import Cells

BUILTIN_PREFIX = "builtin:"
BUILTIN_FOLDER = Path(__file__).parent / "builtin"


def model_folder(model: str | Path) -> Path:
    """The folder of a saved emulator, which `builtin:NAME` may stand for."""
    if not str(model).startswith(BUILTIN_PREFIX):
        return Path(model)
    known = {
        f"{BUILTIN_PREFIX}{path.parent.name}": path.parent
        for path in BUILTIN_FOLDER.glob(f"*/{SETTINGS_FILE}")
    }
    if str(model).lower() not in known:
        raise InputError(
            f"There is no emulator {model}. Choose from {', '.join(sorted(known))}, or give a folder."
        )
    return known[str(model).lower()]


def write_models(folder: Path, settings: EmulatorSettings, models: Sequence[ClimateModel]) -> None:
    """`model.json` describes the emulator to a reader. What is loaded is all in the two checked files."""
    description = {"emulator": settings.model_dump(), "climate_models": [model.name for model in models]}
    weights = pack([model.saved() for model in models])
    write_model(folder, "emulator", SavedModel(description, weights, models[0].layout.cells.grid))


def read_models(model: str | Path, device: torch.device) -> list[ClimateModel]:
    saved = read_model(model_folder(model), "emulator")
    with refusing_damage(model, RuntimeError):
        models = [_from_format1(saved)] if saved.format_version == 1 else unpack(saved.weights)
        if saved.format_version < 3:
            models = [_from_format2(one) for one in models]
        return [ClimateModel.restore(one, Cells.of(saved.fields), device) for one in models]


_CODEC = Blosc("zstd", 3, Blosc.BITSHUFFLE)
_INDEX, _ARRAY = "index", "__array__"


def pack(content: Any) -> dict[str, Tensor]:
    """Dictionaries of arrays and JSON values as tensors of bytes, without loss.

    Each array is compressed by Blosc and named by its hash, so one that many climate models share is kept
    once. The tensor `index` holds the rest as JSON.
    """
    packed: dict[str, Tensor] = {}

    def entry(value: Tensor | np.ndarray | np.generic) -> Any:
        if isinstance(value, np.generic):
            return value.item()
        array = value.detach().cpu().numpy() if isinstance(value, Tensor) else value
        flat = np.ravel(array)
        name = hashlib.sha256(flat.view(np.uint8).data).hexdigest()[:16]
        if name not in packed and flat.size:
            packed[name] = _compressed(flat)
        return {_ARRAY: [name, array.dtype.str, array.shape, isinstance(value, Tensor)]}

    index = json.dumps(content, default=entry).encode()
    return packed | {_INDEX: _compressed(index, Blosc("zstd", 5, Blosc.NOSHUFFLE))}


def unpack(packed: Mapping[str, Tensor]) -> Any:
    """`np.frombuffer` refuses arrays of Python objects, so this runs no code."""
    decoded = cache(lambda name: bytearray(_CODEC.decode(packed[name].numpy())))

    def restored(entry: dict[str, Any]) -> Any:
        if _ARRAY not in entry:
            return entry
        name, dtype, shape, is_tensor = entry[_ARRAY]
        array = np.frombuffer(decoded(name) if all(shape) else bytearray(), dtype).reshape(shape)
        return torch.from_numpy(array) if is_tensor else array

    return json.loads(_CODEC.decode(packed[_INDEX].numpy()), object_hook=restored)


def _compressed(content: np.ndarray | bytes, codec: Blosc = _CODEC) -> Tensor:
    return torch.frombuffer(bytearray(codec.encode(content)), dtype=torch.uint8)


_FORMAT1_WIDTH = 48


def _from_format2(model: dict[str, Any]) -> dict[str, Any]:
    """Format 3 names some entries anew, and says that the paper's networks are driven by time."""
    parts = model["parts"] = model.pop("engine")
    if model["settings"]["model"] in ("gcnn", "fcnn"):
        model["settings"]["driver"] = "time"
        return model
    modes, marginals = parts["variability"]["modes"], parts["marginals"]
    modes["gain"] = modes.pop("intake")
    if warming := marginals.pop("warmth", None):
        marginals["warming"] = {"is_temperature": warming.pop("thermometer"), **warming}
    return model


def _from_format1(saved: SavedModel) -> dict[str, Any]:
    """As format 2 would have held it."""
    settings, fields = saved.settings["emulator"], saved.fields
    arrays: dict[Any, Any] = {**saved.weights, **fields.data_vars}
    for name, shape in sorted(saved.settings["shapes"].items()):
        if name not in arrays or list(arrays[name].shape) != shape:
            raise ValueError(f"{name} is missing or of the wrong shape")
    layout, engine = _layout(fields), dict[str, Any](saved.weights)
    if settings["model"] in ("default", "linear"):
        engine = response_states(saved) | {
            "marginals": _marginals(saved, list(layout["attributes"])),
            "variability": _variability(saved, settings["model"]),
        }
    return driver_states(saved) | {
        "settings": settings,
        "facts": {"synthetic": fields.attrs["synthetic"]},
        "summary": saved.settings["summary"],
        "layout": layout,
        "engine": engine,
        "record": {
            "climate_model": fields.attrs["climate_model"],
            "labels": fields["training_label"].values.astype(str),
            "scenarios": fields["training_scenario"].values.astype(str),
            "years": fields["training_calendar_year"].values,
            "area_means": fields["training_area_mean"].values,
        },
    }


def _layout(fields: xr.Dataset) -> dict[str, Any]:
    cells = Cells.of(fields)
    masks = [fields[name] for name in fields.data_vars if str(name).startswith("valid_")]
    return {
        "attributes": {
            m.attrs["variable"]: {k: v for k, v in m.attrs.items() if k != "variable"} for m in masks
        },
        "valid": np.stack([cells.stack(mask) for mask in masks]),
        "altitude": cells.stack(fields["orog"]),
        "land": cells.stack(fields["sftlf"]),
        "steps_per_year": MONTHS,
    }


def _marginals(saved: SavedModel, variables: list[str]) -> dict[str, Any]:
    local, settings = saved.weights_under("local"), saved.settings["emulator"]
    linear = {"spread": local.pop("spread"), "linear_balance": saved.weights["linear.balance"]}
    if settings["model"] == "linear":
        return linear
    moves = torch.tensor([[float(name != "pr")] for name in variables])
    names = {"thermometer": "thermometer", "centre": "warmth_centre", "gain": "warmth_gain"}
    return linear | {
        "network_balance": saved.weights["default.balance"],
        "warmth": {name: local.pop(old) for name, old in names.items()},
        "local": local,
        "network": {
            "width": settings["width"] or _FORMAT1_WIDTH,
            "weights": saved.weights_under("network"),
            "scales": saved.weights_under("scales"),
            "switches": {"shapes": torch.ones_like(moves), "moves_mean": moves},
        },
    }


def _variability(saved: SavedModel, model: str) -> dict[str, Any]:
    modes, local = saved.weights_under(model), saved.weights_under(f"{model}.weather")
    return {
        "modes": {
            "projection": local["projection"],
            "transitions": modes["transitions"],
            "noise": modes["shocks"],
            "intake": modes["intake"],
            "stationary": modes["settled"],
        },
        "patterns": local["patterns"],
        "ar1_coefficient": local["persistence"],
        "innovations": local["shocks"],
        "innovation_scale": local["shock_sizes"],
        "gains": local["gains"],
        "forecast_error": local["surprise"],
    }
