"""Whole-or-nothing writes: work goes beside the target and is renamed on success."""

import json
import math
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from climsignal.runtime.errors import InputError

# A folder that holds none of these is somebody's own, and --overwrite must not delete it.
_RESULT_MARKERS = ("report.html", "model.json", "zarr.json", ".zgroup")


def check_target(target: str | Path, overwrite: bool, inputs: Iterable[str | Path] = ()) -> None:
    """Refuse a target whose replacement would lose an input or anything but an earlier result."""
    place = Path(target).resolve()
    for path in inputs:
        if Path(path).resolve().is_relative_to(place):
            raise InputError(f"Writing {target} would replace the input {path}. Choose another --out.")
    if Path.cwd().is_relative_to(place):
        raise InputError(f"{target} is or holds the current folder. Give --out a new folder of its own.")
    if not place.exists() or (place.is_dir() and not any(place.iterdir())):
        return
    if place.is_dir() and not any((place / name).exists() for name in _RESULT_MARKERS):
        raise InputError(f"{target} holds files that are not a climsignal result. Choose another --out.")
    if not overwrite:
        raise InputError(f"{target} already exists. Choose another --out, or add --overwrite to replace it.")


@contextmanager
def staged(
    target: str | Path,
    overwrite: bool = False,
    inputs: Iterable[str | Path] = (),
    resumable: bool = False,
) -> Iterator[Path]:
    """Yield a path, not yet created, that becomes `target` if the block succeeds.

    Its parent is a private work folder, where checkpoints belong. With `resumable`, that folder
    outlives a failure, and the next attempt at the same target finds it as it was left.
    """
    inputs = list(inputs)
    check_target(target, overwrite, inputs)
    place = Path(target).resolve()
    work = place.with_name(place.name + ".partial")
    draft, replaced = work / f"draft{place.suffix}", work / "replaced"
    if replaced.exists() and not place.exists():
        replaced.rename(place)  # An earlier attempt was killed between its two renames.
        check_target(target, overwrite, inputs)
    for leftover in (draft, replaced) if resumable else (work,):
        _remove(leftover)
    try:
        work.mkdir(parents=True, exist_ok=True)
    except OSError as cause:
        raise InputError(f"Cannot write {target}: {cause.strerror}. Choose another --out.") from cause
    try:
        yield draft
    except BaseException:
        _remove(draft)
        if not resumable or not any(work.iterdir()):
            _remove(work)
        raise
    if place.exists():
        place.rename(replaced)
    draft.rename(place)
    _remove(work)


def _remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def write_json(path: Path, content: Any) -> None:
    """Write strict JSON: NumPy values become plain ones, and NaN or infinity becomes null."""
    path.write_text(json.dumps(_plain(content), indent=2, default=str) + "\n", encoding="utf-8")


def _plain(value: Any) -> Any:
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, dict):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
