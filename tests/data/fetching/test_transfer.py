import shutil
from types import SimpleNamespace

import pytest

from climsignal.data.fetching import fetch
from climsignal.data.fetching.transfer import Downloader, Item, Remote
from climsignal.runtime.errors import InputError

GPCP = "downloads.psl.noaa.gov/Datasets/gpcp/precip.mon.mean.nc"
CONTENT = b"CDF\x01" + bytes(range(256)) * 40
FAULTS = [503, 429, "cut", "cut, with no length", "page"]


@pytest.fixture(autouse=True)
def gpcp(mirror):
    mirror.files[GPCP] = CONTENT


@pytest.fixture
def downloader(mirror, tmp_path):
    return Downloader(tmp_path / "out", f"http://127.0.0.1:{mirror.server_port}")


def files_in(folder):
    return [path for path in folder.rglob("*") if path.is_file() and path.parent.name != ".manifests"]


@pytest.mark.parametrize("fault", FAULTS)
def test_a_passing_fault_is_retried(mirror, tmp_path, fault):
    mirror.faults[GPCP] = [fault, fault]
    (path,) = fetch("gpcp", tmp_path)
    assert (path.read_bytes(), len(mirror.asked), files_in(tmp_path)) == (CONTENT, 3, [path])


@pytest.mark.parametrize("fault", FAULTS)
def test_a_lasting_fault_leaves_no_file(mirror, tmp_path, cli, fault):
    mirror.faults[GPCP] = [fault] * 3
    outcome = cli("fetch", "gpcp", "--out", tmp_path)
    assert (outcome.code, files_in(tmp_path)) == (2, [])
    assert "precip.mon.mean.nc in 3 tries" in outcome.err


@pytest.mark.parametrize("status", [404, 302])
def test_a_missing_file_or_a_mirrors_redirect_is_final(mirror, tmp_path, status):
    mirror.faults[GPCP], mirror.files["moved"] = [status], CONTENT
    with pytest.raises(InputError, match=f"answered {status}"):
        fetch("gpcp", tmp_path)
    assert mirror.asked == [GPCP]


def test_a_sources_own_redirect_is_followed(mirror, tmp_path):
    mirror.faults[GPCP], mirror.files["moved"] = [302], CONTENT
    remote = Remote(f"http://127.0.0.1:{mirror.server_port}/{GPCP}")
    Downloader(tmp_path).download([Item.copy_of(remote, "a")])
    assert (tmp_path / "a").read_bytes() == CONTENT


def test_what_is_there_is_kept_and_outlives_a_failed_renewal(mirror, tmp_path):
    (path,) = fetch("gpcp", tmp_path)
    mirror.files[GPCP] = CONTENT + b"another month"
    assert (fetch("gpcp", tmp_path), len(mirror.asked)) == ([path], 1)
    mirror.faults[GPCP] = ["cut"] * 3
    with pytest.raises(InputError):
        fetch("gpcp", tmp_path, overwrite=True)
    assert path.read_bytes() == CONTENT
    fetch("gpcp", tmp_path, overwrite=True)
    assert path.read_bytes().endswith(b"another month")


def test_a_renewal_keeps_a_file_that_the_user_changed(mirror, tmp_path):
    (path,) = fetch("gpcp", tmp_path)
    mirror.files[GPCP] = CONTENT + b"another month"
    fetch("gpcp", tmp_path, overwrite=True)
    assert not (tmp_path / "kept").exists()
    path.write_bytes(CONTENT + b"my variable")
    fetch("gpcp", tmp_path, overwrite=True)
    assert path.read_bytes().endswith(b"another month")
    assert (tmp_path / "kept" / "gpcp" / path.name).read_bytes().endswith(b"my variable")


def test_a_store_appears_whole_and_resumes_where_it_stopped(mirror, downloader):
    mirror.files |= {"host/0": b"first", "host/1": b"other"}
    store = Item("a.zarr", {f"whole/tas/{n}": Remote(f"https://host/{n}", 5) for n in "01"})
    mirror.faults["host/1"] = ["cut, with no length"] * 3
    with pytest.raises(InputError, match="2 bytes came and 5 are listed"):
        downloader.download([store])
    assert not (downloader.folder / "a.zarr").exists()
    downloader.download(downloader.wanted([store]))
    assert (downloader.folder / "a.zarr/tas/1").read_bytes() == b"other"
    assert (mirror.asked.count("host/0"), downloader.wanted([store])) == (1, [])

    (downloader.folder / "a.zarr/tas/1").unlink()
    with pytest.raises(InputError, match="smaller than its source"):
        downloader.wanted([store])
    downloader.download([store])
    assert len(files_in(downloader.folder)) == 2


def test_what_cannot_fit_is_refused_before_any_download(mirror, downloader, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=2**30))
    with pytest.raises(InputError, match=r"needs about 3\.0 GiB"):
        downloader.download([Item.copy_of(Remote("https://host/a", 3 * 2**30), "a")])
    assert mirror.asked == []


def test_a_listed_name_cannot_lead_out_of_the_folder(downloader):
    with pytest.raises(InputError, match="cannot be saved within"):
        downloader.download([Item("a.zarr", {"whole/../../../../a": Remote(f"https://{GPCP}")})])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["era5"], "no source 'era5'. Choose from: arise, atlas-cmip5"),
        (["gpcp", "--var", "tas"], "--var does not apply to gpcp"),
        (["gpcp", "--mirror", "127.0.0.1"], "not a web address"),
    ],
)
def test_bad_arguments_are_refused_before_any_request(mirror, tmp_path, cli, arguments, message):
    outcome = cli("fetch", *arguments, "--out", tmp_path)
    assert (outcome.code, mirror.asked) == (2, [])
    assert message in outcome.err


def test_a_file_in_the_way_of_a_sources_folder_is_kept(mirror, tmp_path):
    (tmp_path / "gpcp").write_text("mine")
    with pytest.raises(InputError, match=r"Cannot write in .*gpcp"):
        fetch("gpcp", tmp_path, mirror=f"http://127.0.0.1:{mirror.server_port}")
    assert (tmp_path / "gpcp").read_text() == "mine"
