"""Whole-or-nothing writes: work goes beside the target, under a lock, and is renamed on success."""

import errno
import filecmp
import json
import math
import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import chain, count
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from climsignal.runtime.errors import InputError
from climsignal.runtime.manifest import LONGEST_NAME, Manifest, beside, is_single, manifest_path
from climsignal.runtime.notices import notify

# The lock library may delete its file on release, so a second file says whose the work folder is.
_LOCK, _MARKER = ".climsignal-lock", ".climsignal-work"
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT)


def check_target(
    target: str | Path, overwrite: bool, inputs: Iterable[str | Path] = (), *, kind: str
) -> None:
    """Refuse a target whose replacement would lose an input, or anything but an earlier result of `kind`."""
    try:
        _check_target(target, overwrite, inputs, kind)
    except (OSError, RuntimeError) as cause:  # A loop of links is a RuntimeError before Python 3.13.
        problem = getattr(cause, "strerror", cause)
        raise InputError(f"Cannot write {target}: {problem}. Choose another --out.") from cause


def _check_target(target: str | Path, overwrite: bool, inputs: Iterable[str | Path], kind: str) -> None:
    place = Path(target).resolve()
    if Path.cwd().is_relative_to(place):
        raise InputError(f"{target} is or holds the current folder. Give --out a new folder of its own.")
    if max(len(os.fsencode(part)) for part in place.parts) > LONGEST_NAME:
        raise InputError(f"{target} has a name of over {LONGEST_NAME} bytes. Choose a shorter --out.")
    work = _work_folder(place)
    for path in inputs:
        if os.path.lexists(path) and any(
            Path(path).resolve().is_relative_to(folder) for folder in (place, work)
        ):
            raise InputError(f"Writing {target} would replace the input {path}. Choose another --out.")
    if not _is_vacant(work) and not any((work / name).exists() for name in (_MARKER, _LOCK)):
        raise InputError(
            f"Unfinished work would go in {work}, which holds other files. "
            "Move or delete it, or choose another --out."
        )
    if _is_vacant(place):
        return
    earlier = Manifest.read(manifest_path(place))
    if earlier is None:
        raise InputError(
            f"{target} already exists and is not a climsignal result, so it is never replaced. "
            "Choose another --out, or move or delete it."
        )
    if kind != earlier.kind:
        raise InputError(
            f"{target} already exists and holds another kind of result ({earlier.kind}, not {kind}), "
            "so it is never replaced. Choose another --out."
        )
    if is_single(place) and earlier.changed(place):
        raise InputError(
            f"{target} has been changed since climsignal wrote it, so it is never replaced. "
            "Choose another --out, or move or delete it."
        )
    if not overwrite:
        raise InputError(f"{target} already exists. Choose another --out, or add --overwrite to replace it.")


@contextmanager
def staged(
    target: str | Path,
    overwrite: bool = False,
    inputs: Iterable[str | Path] = (),
    resumable: bool = False,
    *,
    kind: str,
) -> Iterator[Path]:
    """Yield a path, not yet created, that becomes `target` if the block succeeds.

    It replaces only a result of the same `kind`, and keeps any files that the user added or changed there.
    Its parent is a private work folder, where checkpoints belong. With `resumable`, that folder
    outlives a failure, and the next attempt at the same target finds it as it was left.
    """
    inputs = list(inputs)
    check_target(target, overwrite, inputs, kind=kind)
    place = Path(target).resolve()
    work = _work_folder(place)
    draft, replaced = work / f"draft{place.suffix[:20]}", work / "replaced" / place.name
    with _locked(work, target):
        _retire(replaced, place)  # An earlier attempt may have been killed between its renames.
        _clear(work, draft if resumable else None)
        try:
            check_target(target, overwrite, inputs, kind=kind)
            with _full_disk_explained(target, work):
                yield draft
                manifest = Manifest.of(draft, kind)
                if not is_single(draft):
                    manifest.write(manifest_path(draft))
            check_target(target, overwrite, inputs, kind=kind)
        except BaseException:
            _clear(work, draft if resumable else None)
            raise
        if place.is_dir() or (place.exists() and draft.is_dir()):
            replaced.parent.mkdir()
            place.rename(replaced)
        draft.replace(place)
        if is_single(place):
            manifest.write(manifest_path(place))
        _retire(replaced, place)
        _clear(work)


@contextmanager
def _full_disk_explained(target: str | Path, folder: Path) -> Iterator[None]:
    """Turn a failure for lack of room in `folder` into an `InputError`."""
    try:
        yield
    except Exception as cause:
        # NetCDF and safetensors hide the system's error, so the disk itself is asked as well.
        if isinstance(cause, InputError) or not (getattr(cause, "errno", 0) in _NO_ROOM or _is_full(folder)):
            raise
        raise InputError(
            f"Cannot write {target}: the disk is full, or your quota is spent. "
            "Free some space, or choose an --out on another disk."
        ) from cause


def _is_full(folder: Path) -> bool:
    try:
        with tempfile.TemporaryFile(dir=folder) as probe:
            probe.write(bytes(2**22))
    except OSError as problem:
        return problem.errno in _NO_ROOM
    return False


def _work_folder(place: Path) -> Path:
    return beside(place, "{}.partial")


def _is_vacant(path: Path) -> bool:
    return not any(path.iterdir()) if path.is_dir() else not path.exists()


@contextmanager
def _locked(work: Path, target: str | Path) -> Iterator[None]:
    """The system holds the lock for the process, so one that is killed leaves none behind."""
    lock = FileLock(work / _LOCK, timeout=0)
    try:
        work.mkdir(parents=True, exist_ok=True)
        (work / _MARKER).touch()
        lock.acquire()
    except Timeout:
        raise InputError(
            f"Another command is writing {target}. Wait for it to end, or choose another --out."
        ) from None
    except OSError as cause:
        raise InputError(f"Cannot write {target}: {cause.strerror}. Choose another --out.") from cause
    try:
        yield
    finally:
        if finished := not _contents(work):
            (work / _MARKER).unlink(missing_ok=True)
            with suppress(PermissionError):  # Windows deletes it on release.
                (work / _LOCK).unlink(missing_ok=True)
        lock.release()
        if finished:
            with suppress(OSError):  # The next command may already be in it.
                work.rmdir()


def _contents(work: Path) -> list[Path]:
    return [path for path in work.iterdir() if path.name not in (_LOCK, _MARKER)]


def _clear(work: Path, only: Path | None = None) -> None:
    for path in [only] if only else _contents(work):
        _remove(path)


def _retire(replaced: Path, place: Path) -> None:
    """Move the user's files from a replaced result into the new one, and delete the rest."""
    if replaced.exists() and not place.exists():
        replaced.rename(place)
    elif replaced.is_dir() and not is_single(replaced):
        earlier = Manifest.read(manifest_path(replaced)) or Manifest("", {})
        for file in earlier.changed(replaced):
            _keep(file, place / file.relative_to(replaced) if place.is_dir() else place)
    if replaced.parent.exists():
        # Renamed first, so that a kill cannot leave half a result whose files pass for the user's.
        _remove(replaced.parent.rename(replaced.parent.with_name("discarded")))


def _keep(file: Path, home: Path) -> None:
    if home.is_file() and file.is_file() and filecmp.cmp(file, home, shallow=False):
        return
    if (kept := keep_as(file, home)) != home:
        notify(f"The new result has its own {home.name}, so the earlier one is kept as {kept}.")


def keep_as(path: Path, home: Path) -> Path:
    """Move `path` to `home`, or to `NAME.kept-1.EXT` or the next such name that is free."""
    others = (home.with_stem(f"{home.stem}.kept-{number}") for number in count(1))
    free = next(name for name in chain([home], others) if not os.path.lexists(name))
    free.parent.mkdir(parents=True, exist_ok=True)
    path.rename(free)
    return free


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
