"""The record of what climsignal wrote, by which it replaces only what is unchanged since."""

import hashlib
import json
import os
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Self

MANIFEST = ".climsignal.json"
LONGEST_NAME = 255
"""In bytes, on the usual file systems."""

# The files of a larger result are known by their size and time, which costs no second pass over them.
_MOST_BYTES_HASHED = 64 * 2**20


@dataclass(frozen=True)
class Manifest:
    """The kind of a result, and a fingerprint of each of its files by its path within the result."""

    kind: str
    files: dict[str, str]

    @classmethod
    def of(cls, result: Path, kind: str) -> Self:
        files = _files(result)
        hashed = sum(file.lstat().st_size for file in files.values()) <= _MOST_BYTES_HASHED
        return cls(kind, {name: _fingerprint(file, hashed) for name, file in files.items()})

    @classmethod
    def read(cls, path: Path) -> Self | None:
        """None if there is none, as for somebody else's result."""
        try:
            content = json.loads(path.read_bytes())
            return cls(content["kind"], dict(content["files"]))
        except (OSError, ValueError, KeyError, TypeError):
            return None

    def write(self, path: Path) -> None:
        path.write_text(json.dumps(asdict(self), indent=1), encoding="utf-8")

    def changed(self, result: Path) -> list[Path]:
        """The files of `result` that are new, or not as they were written."""
        return [
            file
            for name, file in _files(result).items()
            if not (recorded := self.files.get(name)) or recorded != _fingerprint(file, "@" not in recorded)
        ]


def is_single(result: Path) -> bool:
    """Whether it is a file or a Zarr store, of which no part can be kept without the rest."""
    return not result.is_dir() or (result / ".zgroup").exists()


def beside(path: Path, pattern: str) -> Path:
    """The neighbour whose name is `pattern` around that of `path`, shortened if it would be too long."""
    name = path.name
    if len(os.fsencode(pattern.format(name))) > LONGEST_NAME:
        name = f"{name[:40]}-{hashlib.sha256(os.fsencode(name)).hexdigest()[:16]}"
    return path.with_name(pattern.format(name))


def manifest_path(result: Path) -> Path:
    """Inside a folder, and beside a single file or a Zarr store, which has no room for it."""
    return beside(result, ".{}" + MANIFEST) if is_single(result) else result / MANIFEST


def _files(result: Path) -> dict[str, Path]:
    below = sorted(result.rglob("*")) if result.is_dir() else [result]
    files = (path for path in below if path.is_symlink() or not path.is_dir())
    return {path.relative_to(result).as_posix(): path for path in files if path != result / MANIFEST}


def _fingerprint(path: Path, hashed: bool) -> str:
    if not hashed or path.is_symlink() or not path.is_file():
        status = path.lstat()
        return f"{status.st_size}@{status.st_mtime_ns}"
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
