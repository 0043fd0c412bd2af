"""List a public bucket. Amazon S3 and Google Cloud Storage answer the same XML request."""

from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import quote, urlencode
from xml.etree import ElementTree

from climsignal.data.fetching.transfer import Downloader, Remote


@dataclass
class _Page:
    sizes: dict[str, int] = field(default_factory=dict)
    folders: list[str] = field(default_factory=list)
    next_marker: str | None = None


@dataclass(frozen=True)
class Bucket:
    url: str
    downloader: Downloader

    def files(self, prefix: str) -> dict[str, Remote]:
        """Every file below `prefix`, by the rest of its name."""
        return {
            key.removeprefix(prefix): Remote(f"{self.url}/{quote(key)}", size)
            for page in self._pages(prefix=prefix)
            for key, size in page.sizes.items()
            if not key.endswith("/")
        }

    def folders(self, prefix: str) -> list[str]:
        """The names of the folders directly below `prefix`."""
        pages = self._pages(prefix=prefix, delimiter="/")
        return [folder.removeprefix(prefix).rstrip("/") for page in pages for folder in page.folders]

    def _pages(self, **query: str) -> list[_Page]:
        pages: list[_Page] = []
        while True:
            pages.append(self.downloader.listing(f"{self.url}/?{urlencode(query)}", _parse_page))
            if pages[-1].next_marker in (None, query.get("marker")):
                return pages
            query["marker"] = str(pages[-1].next_marker)


def _parse_page(path: Path) -> _Page:
    root = ElementTree.parse(path).getroot()
    if not root.tag.endswith("ListBucketResult"):
        raise ValueError("no list of files")
    page = _Page()
    for entry in root.findall("{*}Contents"):
        page.sizes[entry.findtext("{*}Key", "")] = int(entry.findtext("{*}Size", ""))
    page.folders = [entry.text or "" for entry in root.findall("{*}CommonPrefixes/{*}Prefix")]
    if root.findtext("{*}IsTruncated") == "true":
        page.next_marker = root.findtext("{*}NextMarker") or max(page.sizes)
    return page
