"""Downloads that are retried, and take their final name only when they are whole."""

import filecmp
import hashlib
import shutil
import tempfile
import threading
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor, as_completed
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import pooch
import requests
import tenacity

from climsignal import __version__
from climsignal.runtime.errors import InputError
from climsignal.runtime.manifest import Manifest
from climsignal.runtime.notices import notify
from climsignal.runtime.progress import track
from climsignal.runtime.resources import require_disk
from climsignal.runtime.writing import keep_as

Parsed = TypeVar("Parsed")

NETCDF_STARTS = (b"CDF", b"\x89HDF")
RETRY_WAITS_S = (1, 3, 10, 30)

TIMEOUT_S = (15, 60)
_AT_ONCE = 4
_PASSING_STATUSES = (408, 429, 500, 502, 503, 504)
# What pandas, json and gzip raise for content of the wrong form.
_UNEXPECTED_CONTENT = (ValueError, LookupError, TypeError, EOFError, OSError)


@dataclass(frozen=True)
class Remote:
    """A file on a server. `starts` is what it may begin with, which tells it from an error page."""

    url: str
    size: int | None = None
    starts: tuple[bytes, ...] = (b"",)


@dataclass(frozen=True)
class Item:
    """One file or Zarr store, at `path` within the output folder.

    `parts` are saved under their names in a work folder. `build` then makes `whole` there, unless
    the parts are already that file, or that folder's content.
    """

    path: str
    parts: Mapping[str, Remote]
    build: Callable[[Path], None] | None = None

    @classmethod
    def copy_of(cls, remote: Remote, path: str) -> "Item":
        return cls(path, {"whole": remote})

    @property
    def listed_bytes(self) -> int:
        """Zero where the source has no listing."""
        return sum(part.size or 0 for part in self.parts.values())


class _PassingFault(Exception):
    """A failure that another try may not meet."""


@dataclass
class _Interruption:
    """Stands for Pooch's progress bar, which is the one thing that it calls during a download."""

    check: Callable[[], None]

    def update(self, _size: int = 0) -> None:
        self.check()

    reset = close = update


class Downloader:
    """Fills `folder`. With a `mirror`, `https://HOST/PATH` is asked for as `MIRROR/HOST/PATH`."""

    def __init__(self, folder: Path, mirror: str | None = None, overwrite: bool = False) -> None:
        if mirror is not None and not mirror.startswith(("http://", "https://")):
            raise InputError(
                f"The mirror {mirror!r} is not a web address. Begin it with http:// or https://."
            )
        self.folder, self.mirror, self.overwrite = folder, mirror, overwrite
        self._renewed: set[str] = set()
        self._stopped = threading.Event()

    def listing(
        self, url: str, parse: Callable[[Path], Parsed], save: Callable[[Path], None] | None = None
    ) -> Parsed:
        """A catalogue or a list of files. It is kept, so that a finished fetch repeats with no network.

        It is downloaded from `url`, unless `save` writes it.
        """
        path = self._own_folder(".listings") / _short_name(url)
        if not path.exists() or (self.overwrite and url not in self._renewed):
            self._write_whole(path, save or partial(self._download, Remote(url)))
            self._renewed.add(url)
        try:
            return parse(path)
        except _UNEXPECTED_CONTENT as cause:
            path.unlink()
            raise _changed_layout(self.address(url), cause) from cause

    def wanted(self, items: Sequence[Item]) -> list[Item]:
        """The items that are not in the folder yet, or all of them when overwriting."""
        places = [self._inside(self.folder, item.path) for item in items]
        if self.overwrite:
            return list(items)
        for item, place in zip(items, places, strict=True):
            if place.exists() and _bytes_in(place) < max(1, item.listed_bytes):
                raise InputError(
                    f"{place} is smaller than its source, so it was cut short or changed. "
                    "Move it away, or add --overwrite to fetch everything again."
                )
        return [item for item, place in zip(items, places, strict=True) if not place.exists()]

    def download(self, items: Sequence[Item]) -> None:
        """Stops at the first failure. What was finished is kept, even within a Zarr store."""
        remedy = "Choose fewer models, members or variables, or another --out."
        require_disk(sum(item.listed_bytes for item in items), self.folder, remedy)
        self._stopped.clear()
        with ThreadPoolExecutor(_AT_ONCE) as pool:
            try:
                running = [pool.submit(self._install, item) for item in items]
                for finished in track(as_completed(running), "Fetching", len(running)):
                    finished.result()
            finally:
                self._stopped.set()
                pool.shutdown(cancel_futures=True)

    def _install(self, item: Item) -> None:
        work = self._own_folder(".partial") / _short_name(repr((item.path, item.parts)))
        for name, remote in item.parts.items():
            part = self._inside(work, name)
            if self.overwrite or not part.exists():
                self._write_whole(part, partial(self._download, remote))
        if item.build is not None:
            try:
                item.build(work)
            except _UNEXPECTED_CONTENT as cause:
                shutil.rmtree(work)
                raise _changed_layout(f"The source of {item.path}", cause) from cause
        place = self.folder / item.path
        self._own_folder(str(Path(item.path).parent))
        record, manifest = (
            self._own_folder(".manifests") / _short_name(item.path),
            Manifest.of(work / "whole", "fetch"),
        )
        earlier = Manifest.read(record)
        if place.exists() and (earlier is None or earlier.changed(place)):
            self._keep(place, work / "whole", item.path)
        elif place.is_dir():
            place.rename(Path(tempfile.mkdtemp(dir=work), "replaced"))
        (work / "whole").replace(place)
        manifest.write(record)
        shutil.rmtree(work)

    def _keep(self, place: Path, new: Path, name: str) -> None:
        """Move what a user may have changed out of the source's folder, which is read as a whole."""
        if not (place.is_file() and new.is_file() and filecmp.cmp(place, new, shallow=False)):
            kept = keep_as(place, self.folder / "kept" / name)
            notify(f"{place} may have been changed since it was fetched, so it is kept as {kept}.")

    def _write_whole(self, path: Path, write: Callable[[Path], None]) -> None:
        try:
            with tempfile.TemporaryDirectory(dir=self._own_folder(".partial")) as scratch:
                write(draft := Path(scratch) / "draft")
                path.parent.mkdir(parents=True, exist_ok=True)
                draft.replace(path)
        except OSError as cause:
            raise InputError(f"Cannot write in {self.folder}: {cause.strerror}.") from cause

    def _download(self, remote: Remote, draft: Path) -> None:
        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception_type((_PassingFault, requests.RequestException)),
            wait=tenacity.wait_chain(*map(tenacity.wait_fixed, RETRY_WAITS_S)),
            stop=tenacity.stop_after_attempt(len(RETRY_WAITS_S) + 1),
            sleep=self._pause,
        )
        try:
            retrying(self._receive, remote, draft)
        except tenacity.RetryError as tries:
            fault = tries.last_attempt.exception()
            reason = (
                fault
                if isinstance(fault, _PassingFault)
                else f"the connection failed ({type(fault).__name__})"
            )
            raise InputError(
                f"Could not fetch {self.address(remote.url)} in {tries.last_attempt.attempt_number} tries: "
                f"{reason}. Check the network and run the command again; finished files are kept."
            ) from fault

    def _pause(self, seconds: float = 0) -> None:
        if self._stopped.wait(seconds):
            raise CancelledError

    def _receive(self, remote: Remote, draft: Path) -> None:
        self._pause()
        download = pooch.HTTPDownloader(
            chunk_size=2**20,
            headers={"User-Agent": f"climsignal/{__version__}"},
            timeout=TIMEOUT_S,
            hooks={"response": partial(self._check_answer, remote)},
            progressbar=_Interruption(self._pause),
        )
        download(self.address(remote.url), draft, None)
        received = draft.stat().st_size
        if remote.size not in (None, received):
            raise _PassingFault(
                f"{received:,} bytes came and {remote.size:,} are listed (--overwrite renews the listing)"
            )
        with draft.open("rb") as file:
            if not file.read(64).startswith(remote.starts):
                raise _PassingFault("what came is not the data; it may be a login or error page")

    def _check_answer(self, remote: Remote, response: requests.Response, **_: Any) -> None:
        if response.is_redirect and self.mirror is None:  # A mirror is the only host that is asked.
            return
        answer = f"the server answered {response.status_code} {response.reason}"
        if response.status_code in _PASSING_STATUSES:
            raise _PassingFault(answer)
        if response.status_code != 200:
            raise InputError(
                f"Could not fetch {response.url}: {answer}. The source may have moved or be limiting "
                "requests. Try later, or download the data from the source's own site."
            )
        # Given either header, urllib3 raises for a body that ends early.
        framed = "Content-Length" in response.headers or "Transfer-Encoding" in response.headers
        if remote.size is None and not framed:
            raise _PassingFault("the server gave no length, so a cut-off file could not be told")

    def address(self, url: str) -> str:
        return url if self.mirror is None else f"{self.mirror.rstrip('/')}/{url.removeprefix('https://')}"

    def _own_folder(self, name: str) -> Path:
        try:
            (self.folder / name).mkdir(parents=True, exist_ok=True)
        except OSError as cause:
            raise InputError(
                f"Cannot write in {self.folder / name}: {cause.strerror}. Choose another --out."
            ) from cause
        return self.folder / name

    @staticmethod
    def _inside(folder: Path, name: str) -> Path:
        """Names come from servers' listings, and must not lead out of the folder."""
        if Path(name).is_absolute() or ".." in Path(name).parts:
            raise InputError(f"The source lists a file as {name!r}, which cannot be saved within {folder}.")
        return folder / name


def _short_name(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:24]


def _bytes_in(place: Path) -> int:
    return sum(path.stat().st_size for path in (place, *place.rglob("*")) if path.is_file())


def _changed_layout(source: str, cause: Exception) -> InputError:
    return InputError(
        f"{source} is not laid out as expected ({type(cause).__name__}: {cause}). "
        "Try again; if it stays so, the source has changed, and its own site has the data."
    )
