import errno
import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import xarray as xr

from climsignal import InputError
from climsignal.runtime import manifest
from climsignal.runtime.resources import require_disk
from climsignal.runtime.writing import staged, write_json


def write(out, files, kind="assessment", **options):
    with staged(out, kind=kind, **options) as draft:
        for name, text in files.items():
            (draft / name).parent.mkdir(parents=True, exist_ok=True)
            (draft / name).write_text(text)


def contents(folder):
    files = (path for path in folder.rglob("[!.]*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_text(errors="replace") for path in files}


def test_replacing_needs_overwrite_and_a_failure_leaves_the_earlier_result(tmp_path):
    write(out := tmp_path / "out", {"a": "earlier", "figures/old.png": ""})
    with pytest.raises(InputError, match="--overwrite"):
        write(out, {"a": "later"})
    with pytest.raises(TypeError):
        write(out, {"a": "later", "b": None}, overwrite=True)
    assert contents(tmp_path) == {"out/a": "earlier", "out/figures/old.png": ""}
    write(out, {"a": "later"}, overwrite=True)
    assert contents(tmp_path) == {"out/a": "later"} and list(tmp_path.iterdir()) == [out]


@pytest.mark.parametrize("name", ["notes.txt", "report.html", "model.json", "metrics.json", ".zgroup"])
def test_a_users_folder_is_never_replaced(tmp_path, name):
    (mine := tmp_path / "mine").mkdir()
    (mine / name).write_text('{"kind": "assessment", "risks": 1}')
    with pytest.raises(InputError, match="not a climsignal result"):
        write(mine, {"a": ""}, overwrite=True)
    assert list(mine.iterdir()) == [mine / name]


def test_neither_an_input_nor_another_kind_of_result_is_replaced(tmp_path):
    write(out := tmp_path / "out", {"weights": "fitted"}, kind="emulator")
    with pytest.raises(InputError, match="emulator, not assessment"):
        write(out, {"a": ""}, overwrite=True)
    with pytest.raises(InputError, match="the input"):
        write(out, {"a": ""}, "emulator", overwrite=True, inputs=[out / "weights"])
    assert contents(out) == {"weights": "fitted"}


def test_what_a_user_added_or_edited_outlives_every_replacement(tmp_path):
    ours = {"study.toml": "ours", "figures/a.png": "ours"}
    write(out := tmp_path / "out", ours)
    theirs = {"notes.txt": "1", "figures/mine.png": "2", "study.toml": "3", "new.nc": "4"}
    for name, text in theirs.items():
        (out / name).write_text(text)
    for _ in range(2):
        write(out, ours | {"new.nc": "ours"}, overwrite=True)
    kept = {"notes.txt": "1", "figures/mine.png": "2", "study.kept-1.toml": "3", "new.kept-1.nc": "4"}
    assert contents(out) == ours | {"new.nc": "ours"} | kept


@pytest.mark.parametrize("renames", [1, 2])
def test_a_kill_while_replacing_loses_nothing(tmp_path, monkeypatch, renames):
    write(out := tmp_path / "out", {"a": "earlier"})
    (out / "notes.txt").write_text("mine")
    done = []

    def rename(source, target):
        if len(done) == renames:
            raise KeyboardInterrupt
        done.append(shutil.move(source, target))

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Path, "rename", rename)
        patch.setattr(Path, "replace", rename)
        write(out, {"a": "interrupted"}, overwrite=True)
    write(out, {"a": "later"}, overwrite=True)
    assert contents(tmp_path) == {"out/a": "later", "out/notes.txt": "mine"}


@pytest.mark.parametrize("hashed", [True, False])
def test_any_file_that_a_user_changed_is_kept(tmp_path, monkeypatch, hashed):
    monkeypatch.setattr(manifest, "_MOST_BYTES_HASHED", 100 * hashed)
    ours = {"results.nc": "ours", "report.html": "ours", "figures/a.png": "ours"}
    write(out := tmp_path / "out", ours)
    (out / "results.nc").write_text("ours, and a variable")
    write(out, dict.fromkeys(ours, "new"), overwrite=True)
    assert contents(out) == dict.fromkeys(ours, "new") | {"results.kept-1.nc": "ours, and a variable"}


def save(out, kind="prepared ensemble"):
    data = xr.Dataset({"tas": ("x", [1.0])})
    with staged(out, True, kind=kind) as draft:
        if out.suffix == ".zarr":
            data.to_zarr(draft, zarr_format=2)
        else:
            data.to_netcdf(draft) if out.suffix == ".nc" else data.to_dataframe().to_csv(draft)


@pytest.mark.parametrize("ending", [".nc", ".zarr", ".csv"])
def test_a_file_is_replaced_only_by_its_kind_and_while_it_is_unchanged(tmp_path, ending):
    for _ in range(2):
        save(out := tmp_path / f"out{ending}")
    assert [path.name for path in tmp_path.glob("[!.]*")] == [out.name]
    with pytest.raises(InputError, match="prepared ensemble, not emulator run"):
        save(out, "emulator run")
    (shutil.copytree if out.is_dir() else shutil.copy)(out, copy := out.with_stem("copy"))
    with pytest.raises(InputError, match="not a climsignal result"):
        save(copy)
    added = xr.Dataset({"mine": ("x", [2.0])})
    if ending == ".csv":
        pd.read_csv(out).assign(mine=2.0).to_csv(out)
    else:
        added.to_netcdf(out, mode="a") if ending == ".nc" else added.to_zarr(out, mode="a")
    with pytest.raises(InputError, match="changed since"):
        save(out)
    assert (pd.read_csv if ending == ".csv" else xr.load_dataset)(out)["mine"][0] == 2


@pytest.mark.parametrize("name", ["a" * 252 + ".nc", "é" * 124 + ".zarr", "a." + "b" * 250])
def test_the_longest_name_is_written_and_a_longer_one_refused(tmp_path, name):
    for _ in range(2):
        save(tmp_path / name)
    assert [path.name for path in tmp_path.glob("[!.]*")] == [name]
    for out in (tmp_path / f"longer{name}", tmp_path / f"longer{name}" / "out.nc", tmp_path / ("a/" * 3000)):
        with pytest.raises(InputError, match="--out"):
            save(out)


@pytest.mark.parametrize("is_folder", [True, False])
def test_a_partial_that_is_somebody_elses_is_left_alone(tmp_path, is_folder):
    theirs = tmp_path / "out.partial" / ("runs.nc" if is_folder else "")
    theirs.parent.mkdir(exist_ok=True)
    theirs.write_text("mine")
    with pytest.raises(InputError, match="holds other files"):
        write(tmp_path / "out", {"a": ""}, overwrite=True)
    assert theirs.read_text() == "mine"


def test_a_second_writer_is_refused_until_the_first_is_killed(tmp_path):
    script = (
        "import sys; from climsignal.runtime.writing import staged\n"
        "with staged(sys.argv[1], kind='assessment') as draft:\n"
        "    draft.write_text('first'); print(flush=True); input()"
    )
    command = [sys.executable, "-c", script, out := tmp_path / "out"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as first:
        first.stdout.readline()
        with pytest.raises(InputError, match="Another command is writing"):
            write(out, {"a": "second"}, overwrite=True)
        assert contents(tmp_path) == {"out.partial/draft": "first"}
        first.kill()
    write(out, {"a": "third"})
    assert contents(tmp_path) == {"out/a": "third"} and list(tmp_path.iterdir()) == [out]


@pytest.mark.parametrize("hidden", [False, True])
def test_a_disk_that_fills_is_named(tmp_path, monkeypatch, hidden):
    def no_room(**_):
        raise OSError(errno.ENOSPC, "No space left on device")

    if hidden:
        monkeypatch.setattr(tempfile, "TemporaryFile", no_room)
    with pytest.raises(InputError, match="disk is full"), staged(tmp_path / "out.nc", kind="emulator run"):
        if hidden:
            raise RuntimeError("NetCDF: HDF error")
        no_room()
    assert not list(tmp_path.iterdir())


def test_small_sizes_are_not_rounded_to_nothing(tmp_path, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=2048))
    with pytest.raises(InputError, match=r"run\.nc needs about 3\.0 MiB, and that disk has 2\.0 KiB free"):
        require_disk(3 * 2**20, tmp_path / "run.nc.partial" / "draft.nc", "")


def test_json_is_strict(tmp_path):
    write_json(tmp_path / "a.json", {"values": np.array([1.5, np.nan]), "count": np.int64(2)})
    assert json.loads((tmp_path / "a.json").read_text()) == {"values": [1.5, None], "count": 2}
