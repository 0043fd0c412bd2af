"""`python -m benchmarks.calls`: the features that `benchmarks.commands` sizes, as calls in a Python session.

Results stay in memory, and no report is drawn. The libraries are loaded by a first, untimed call.
"""

import tomllib
from collections.abc import Callable
from functools import partial

import numpy as np

import climsignal
from benchmarks.forced_response import synthetic
from benchmarks.harness import CHECKOUT, DATA, measure, print_header, print_row

Call = Callable[[], object]


def fit_models(count: int) -> Call:
    runs = climsignal.open_ensemble(DATA / "cmip6/tas_regions.nc")
    runs = runs.isel(simulation=np.isin(runs["model"], np.unique(runs["model"])[:count]))
    return lambda: climsignal.Emulator().fit(runs, DATA / "static/forcing_by_agent.csv")


def run_builtin(name: str, members: int) -> Call:
    return lambda: (
        climsignal.Emulator.load(f"builtin:{name}").run(None, "ssp245", (2015, 2099), members).sizes
    )


def assess_example(name: str, members: int | None) -> Call:
    text = (CHECKOUT / "examples" / f"{name}-study.toml").read_text(encoding="utf-8")
    study = tomllib.loads(text.replace("../../shared/data", str(DATA)))
    return partial(climsignal.assess, study | ({"members": members} if members else {}))


def extract(cells: int) -> Call:
    return partial(climsignal.extract, *synthetic((24, cells // 24), 3, 1))


SIZED = {
    "models-fit": (fit_models, (4, 35)),
    "builtin-cmip6": (partial(run_builtin, "cmip6"), (100, 1000)),
    "builtin-sai": (partial(run_builtin, "sai"), (100, 1000)),
    "extract": (extract, (864, 8640)),
    "injection": (partial(assess_example, "injection"), (100, 1000)),
    "impacts": (partial(assess_example, "impacts"), (None,)),
}

if __name__ == "__main__":
    fit_models(1)()
    print_header("Name", "Size", "Seconds", "Growth of memory")
    for title, (make, sizes) in SIZED.items():
        for size in sizes:
            timing = measure(make(size))
            print_row(title, size or "", f"{timing.seconds:.1f}", f"{timing.peak_mib / 1024:.1f} GiB")
