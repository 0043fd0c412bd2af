"""Whole commands, as users wait for them: `python -m benchmarks.commands [NAME...]`.

The first table sets them beside version 0.2.0 in the same run. The second has other commands at two sizes.
Run it on an idle machine.
"""

import argparse
import io
import os
import re
import subprocess
import sys
import tarfile
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np

from benchmarks.forced_response import synthetic
from benchmarks.harness import (
    CHECKOUT,
    DATA,
    Usage,
    command,
    compile_source,
    print_header,
    print_row,
    process,
)
from climsignal import open_ensemble
from climsignal.data.output import write_dataset

RELEASE = "eed170f"
CONTROLLED_MEMBERS = 1000
_FIT = (
    "emulator fit data/cesm2/*ssp126* data/cesm2/*ssp585* --forcing data/static/forcing_annual.csv "
    "--inputs erf_total_wm2 --static data/static/orog_sftlf_24x36.nc"
)
_SSP370 = "--scenario ssp370 --years 2015:2099"
_ONE_GOAL = """
years = [2015, 2099]
base = [2015, 2034]
reference = "ssp370"
members = 1000

[[pathway]]
name = "ssp370"
emulator = "cesm2"
forcing = "data/static/forcing_annual.csv"
scenario = "ssp370"

[[goal]]
name = "Limit warming"
variable = "tas"
period = [2080, 2099]
threshold = "change"
fails_above = 2.8
"""


_DROUGHT = """
years = [2015, 2099]
base = [2015, 2044]
regions = "data/static/countries.geojson"
reference = "ssp370"
members = 100

[[pathway]]
name = "ssp370"
emulator = "cesm2"
forcing = "data/static/forcing_annual.csv"
scenario = "ssp370"

[[pathway]]
name = "ssp126"
emulator = "cesm2"
forcing = "data/static/forcing_annual.csv"
scenario = "ssp126"

[[goal]]
name = "Few droughts"
index = "spei"
scale = 12
each = "region"
period = [2070, 2099]
threshold = "absolute"
fails_below = -1.5
statistic = "count"
tolerated = 6
"""


class Workspace:
    """A folder in which one version's commands run, with the shared data as `data`."""

    def __init__(self, folder: Path, checkout: Path) -> None:
        self.folder, self.checkout = folder, checkout
        folder.mkdir()
        (folder / "data").symlink_to(DATA)
        compile_source(checkout)

    def __call__(self, words: str, out: str = "result") -> Usage:
        return command(self.folder, f"{words} --out {out} --overwrite", self.checkout)

    def needs(self, model: str, fit: Callable[["Workspace"], Usage]) -> None:
        if not (self.folder / model).exists():
            fit(self)

    def assess(self, study: str) -> Usage:
        (self.folder / "study.toml").write_text(study, encoding="utf-8")
        return self("assess study.toml", "assessment")


def fit_cesm2(work: Workspace) -> Usage:
    return work(_FIT, "cesm2")


def run_cesm2(work: Workspace) -> Usage:
    work.needs("cesm2", fit_cesm2)
    return work(
        f"emulator run cesm2 --forcing data/static/forcing_annual.csv {_SSP370} --members 400", "run.nc"
    )


def assess_one_goal(work: Workspace) -> Usage:
    work.needs("cesm2", fit_cesm2)
    return work.assess(_ONE_GOAL)


def assess_drought(work: Workspace) -> Usage:
    work.needs("cesm2", fit_cesm2)
    return work.assess(_DROUGHT)


def assess_sai(work: Workspace) -> Usage:
    return work.assess(Path(__file__).with_name("sai-study.toml").read_text(encoding="utf-8"))


def run_world(work: Workspace, members: int) -> Usage:
    return work(
        f"emulator run builtin:world {_SSP370} --members {members} --annual --regions countries", "run.nc"
    )


def assess_controlled(work: Workspace) -> Usage:
    """Each version's own benchmark, which times the study without the fit before it."""
    words = [sys.executable, "-m", "benchmarks.assessment", "scale", "--members", str(CONTROLLED_MEMBERS)]
    process(words, work.folder, work.checkout)
    log = (work.folder / "log.txt").read_text(encoding="utf-8")
    return Usage(*map(float, re.findall(r"([\d.]+) s \(([\d.]+) s of CPU\), ([\d.]+) GiB", log)[-1]))


def fit_indicator(work: Workspace) -> Usage:
    options = "--var tas --years 1920:2099 --folds 4 --split model --obs data/observed/gistemp_regions.nc"
    return work(f"indicator fit data/cmip5/tas_rcp85.nc {options}", "indicator")


def alone_and_together(work: Workspace) -> tuple[float, float]:
    """Wall seconds of a short fit, and of two at once."""
    alone = work(f"{_FIT} --epochs 2", "alone")
    with ThreadPoolExecutor() as pool:
        pair = pool.map(lambda name: work(f"{_FIT} --epochs 2", name), ("first", "second"))
    return alone.wall, max(usage.wall for usage in pair)


def fit_cmip6(work: Workspace, models: int = 35) -> Usage:
    runs = open_ensemble(DATA / "cmip6/tas_regions.nc")
    chosen = np.isin(runs["model"], np.unique(runs["model"])[:models])
    write_dataset(runs.isel(simulation=chosen), work.folder / f"{models}.nc")
    return work(f"emulator fit {models}.nc --forcing data/static/forcing_by_agent.csv", f"cmip6-{models}")


def run_cmip6(work: Workspace, members: int) -> Usage:
    work.needs("cmip6-35", fit_cmip6)
    forcing = "--forcing data/static/forcing_by_agent.csv"
    return work(f"emulator run cmip6-35 {forcing} {_SSP370} --members {members}", "run.nc")


def run_builtin(name: str) -> Callable[[Workspace, int], Usage]:
    words = f"emulator run builtin:{name} --scenario ssp245 --years 2015:2099"
    return lambda work, members: work(f"{words} --members {members}", "run.nc")


def _example(name: str) -> str:
    text = (CHECKOUT / "examples" / f"{name}-study.toml").read_text(encoding="utf-8")
    return text.replace("../../shared/data", "data")


def assess_injection(work: Workspace, members: int) -> Usage:
    text = (CHECKOUT / "benchmarks" / "sai-study.toml").read_text(encoding="utf-8")
    return work.assess(re.sub(r"(?m)^members = \d+", f"members = {members}", text))


def assess_real_runs(name: str) -> Callable[[Workspace, int], Usage]:
    """The example on its three real members, or on more that are emulated."""

    def assess(work: Workspace, members: int) -> Usage:
        if members == 3:
            return work.assess(_example(name))
        work.needs("cesm2", fit_cesm2)
        emulated = r'emulator = "cesm2"\nforcing = "data/static/forcing_annual.csv"\nscenario = "\1"'
        return work.assess(
            f"members = {members}\n" + re.sub(r"files = .*(ssp\d+).*", emulated, _example(name))
        )

    return assess


def extract(work: Workspace, cells: int) -> Usage:
    for runs, name in zip(synthetic((24, cells // 24), 3, 1), ("runs.nc", "record.nc"), strict=True):
        write_dataset(runs, work.folder / name)
    return work("indicator extract runs.nc --var tas --obs record.nc", "forced")


class Compared(NamedTuple):
    title: str
    job: Callable[[Workspace], Usage]
    target: float


class Sized(NamedTuple):
    title: str
    job: Callable[[Workspace, int], Usage]
    sizes: tuple[int, ...]


COMPARED = {
    "fit": Compared("`emulator fit`, six CESM2 runs", fit_cesm2, 1.5),
    "run": Compared("`emulator run`, 400 members × 85 years", run_cesm2, 1.3),
    "drought": Compared("SPEI-12 by country, two pathways of 100 members", assess_drought, 2),
    "sai": Compared("benchmarks/sai-study.toml", assess_sai, 1.7),
    "assess": Compared("`assess`, 1000 members, one temperature goal", assess_one_goal, 0.5),
    "controlled": Compared(f"`assess`, {CONTROLLED_MEMBERS} controlled members", assess_controlled, 1),
    "indicator": Compared("`indicator fit` on CMIP5", fit_indicator, 1),
}
SIZED = {
    "world": Sized("`emulator run builtin:world` by country: members", run_world, (100, 1000)),
    "models-fit": Sized("`emulator fit`, CMIP6 regions: models", fit_cmip6, (4, 35)),
    "models-run": Sized("`emulator run` of the 35: members of each", run_cmip6, (100, 1000)),
    "builtin-cmip6": Sized(
        "`emulator run builtin:cmip6`: members of each", run_builtin("cmip6"), (100, 1000)
    ),
    "builtin-sai": Sized("`emulator run builtin:sai`: members of each", run_builtin("sai"), (100, 1000)),
    "injection": Sized("benchmarks/sai-study.toml: members of each", assess_injection, (100, 1000)),
    "impacts": Sized("examples/impacts-study.toml: members", assess_real_runs("impacts"), (3, 30)),
    "cesm2": Sized("examples/cesm2-study.toml: members", assess_real_runs("cesm2"), (3, 30)),
    "extract": Sized("`indicator extract`, 30 synthetic runs: cells", extract, (864, 8640)),
    "demo": Sized("`demo`", lambda work, _: work("demo", "demo"), (1,)),
}
NAMES = [*COMPARED, "pair", *SIZED]


def compare(names: list[str], old: Workspace, new: Workspace) -> None:
    print_header(
        "Command", "0.2.0: wall, CPU", "Now: wall, CPU", "Ratio: wall, CPU", "Target", "Peak", "Load"
    )
    for title, job, target in (COMPARED[name] for name in names if name in COMPARED):
        before, after = job(old), job(new)
        print_row(
            title,
            *(f"{usage.wall:.1f} s, {usage.cpu:.1f} s" for usage in (before, after)),
            f"{before.wall / after.wall:.1f}×, {before.cpu / after.cpu:.1f}×",
            f"{target:g}×",
            f"{after.peak_gib:.2f} GiB",
            f"{os.getloadavg()[0]:.1f}",
        )
    if "pair" in names:
        one, both = alone_and_together(new)
        cells = "", f"{both:.1f} s against {one:.1f}", f"{both / one:.1f} times", "2.2 at most", ""
        print_row("Two short fits at once, against one", *cells, f"{os.getloadavg()[0]:.1f}")


def grow(names: list[str], work: Workspace) -> None:
    print_header("Command", "Size", "Wall", "CPU", "Peak", "Load")
    for title, job, sizes in (SIZED[name] for name in names if name in SIZED):
        for size in sizes:
            used = job(work, size)
            cells = f"{used.wall:.1f} s", f"{used.cpu:.1f} s", f"{used.peak_gib:.2f} GiB"
            print_row(title, size, *cells, f"{os.getloadavg()[0]:.1f}")


def _check_out_release(folder: Path) -> Path:
    archive = subprocess.check_output(["git", "archive", RELEASE], cwd=CHECKOUT)
    with tarfile.open(fileobj=io.BytesIO(archive)) as files:
        files.extractall(folder, filter="data")
    return folder


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"Default: {' '.join(NAMES)}.")
    parser.add_argument("--release", type=Path, help=f"A checkout of {RELEASE}. Default: made with git.")
    options = parser.parse_args()
    names = options.names or NAMES
    if unknown := set(names) - set(NAMES):
        parser.error(f"{', '.join(sorted(unknown))}: choose from {', '.join(NAMES)}.")
    with TemporaryDirectory() as name:
        folder = Path(name)
        new = Workspace(folder / "new", CHECKOUT)
        if set(names) - set(SIZED):
            release = options.release or _check_out_release(folder / "release")
            compare(names, Workspace(folder / "old", release.absolute()), new)
        if set(names) & set(SIZED):
            grow(names, new)


if __name__ == "__main__":
    main()
