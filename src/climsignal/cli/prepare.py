"""`climsignal prepare`."""

import re
from pathlib import Path
from typing import Annotated, Literal

import typer

from climsignal.cli.options import Files, Overwrite, Scheduler, parse_names, parse_years
from climsignal.runtime.errors import InputError

app = typer.Typer()

# `emulator run` takes these too.
Annual = Annotated[bool, typer.Option("--annual", help="Day-weighted means of whole years.")]
Season = Annotated[str | None, typer.Option(metavar="JJA", help="Means of these months: DJF, JJAS, Sep, ...")]
Grid = Annotated[float | None, typer.Option(metavar="DEGREES", help="Regrid conservatively: 4 gives 45×90.")]
Regions = Annotated[
    Path | None, typer.Option(metavar="FILE", help="Area means over these outlines, or `countries`.")
]
Boxes = Annotated[
    list[str] | None,
    typer.Option(metavar="NAME=S,N,W,E", help="A mean over a box, east from W to E: nino34=-5,5,-170,-120."),
]
Only = Annotated[Literal["land", "sea"] | None, typer.Option(help="Mask the other surface.")]
Base = Annotated[
    str | None, typer.Option(metavar="1961:1990", help="Subtract each run's mean over these years.")
]


@app.command()
def prepare(
    files: Files,
    out: Annotated[
        Path, typer.Option(metavar="PATH", help="Ends in .nc, .zarr or .csv; a folder with --per-run.")
    ],
    var: Annotated[list[str] | None, typer.Option(metavar="NAME", help="Default: every variable.")] = None,
    annual: Annual = False,
    season: Season = None,
    grid: Grid = None,
    regions: Regions = None,
    box: Boxes = None,
    only: Only = None,
    static: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The model's own land fraction, for --only.")
    ] = None,
    base: Base = None,
    remove_global_mean: Annotated[
        bool, typer.Option("--remove-global-mean", help="Subtract each map's area mean.")
    ] = False,
    years: Annotated[str | None, typer.Option(metavar="FIRST:LAST", help="Write only these years.")] = None,
    least_coverage: Annotated[
        float, typer.Option(metavar="SHARE", help="With --grid, a cell needs data on this share of its area.")
    ] = 0.5,
    per_run: Annotated[
        bool, typer.Option("--per-run", help="One CMIP-style file for each run, for CDO.")
    ] = False,
    scheduler: Scheduler = None,
    overwrite: Overwrite = False,
) -> None:
    """Take means over time and space, regrid, mask or take anomalies, and write the result."""
    from climsignal.workflows.preparing import prepare_files

    written = prepare_files(
        files,
        out,
        variables=parse_names(var) or None,
        annual=annual,
        season=season,
        grid=grid,
        regions=regions,
        boxes=parse_boxes(box or []),
        only=only,
        static=static,
        base=None if base is None else parse_years(base, "--base"),
        remove_global_mean=remove_global_mean,
        years=None if years is None else parse_years(years, "--years"),
        least_coverage=least_coverage,
        per_run=per_run,
        scheduler=scheduler,
        overwrite=overwrite,
    )
    first = next(iter(written.values()))
    sizes = ", ".join(f"{dim} {size:,}" for dim, size in first.sizes.items())
    span = f"{written['year'].values.min()} to {written['year'].values.max()}"
    typer.echo(f"Wrote {out}: {', '.join(map(str, written.data_vars))} ({sizes}), {span}.")


def parse_boxes(texts: list[str]) -> dict[str, tuple[float, ...]]:
    boxes: dict[str, tuple[float, ...]] = {}
    for text in texts:
        name, _, numbers = text.replace("−", "-").rpartition("=")
        edges = re.split(r"\s*[,:]\s*", numbers.strip())
        if len(edges) != 4 or not all(re.fullmatch(r"[+-]?(\d+\.?\d*|\.\d+)", edge) for edge in edges):
            raise InputError(f"--box {text} is not a box. Write NAME=SOUTH,NORTH,WEST,EAST, in degrees.")
        name = name.strip() or f"box{len(boxes) + 1}"
        if name in boxes:
            raise InputError(f"Two boxes are called {name}. Give each its own name.")
        boxes[name] = tuple(map(float, edges))
    return boxes
