"""Run a saved emulator into a file."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from climsignal.data.forcing import as_warming
from climsignal.data.output import check_ending, write_dataset
from climsignal.data.preparing import prepare
from climsignal.data.reading import expand_paths
from climsignal.emulator.emulator import Emulator
from climsignal.emulator.sampling import RunRequest, write_run
from climsignal.emulator.store import model_folder
from climsignal.learning.saved import FIELDS_FILE
from climsignal.runtime.errors import InputError
from climsignal.runtime.executor import cluster
from climsignal.runtime.notices import collect_notices
from climsignal.runtime.provenance import as_attributes, provenance
from climsignal.runtime.threads import one_thread
from climsignal.runtime.writing import check_target, staged
from climsignal.workflows.preparing import outlines_of


def run_to_file(
    model: Path,
    forcing: Path | float | None,
    request: RunRequest,
    out: Path,
    *,
    is_warming: bool = False,
    regions: Path | None = None,
    boxes: Mapping[str, Sequence[float]] | None = None,
    reductions: Mapping[str, Any] | None = None,
    default_members: bool = False,
    climate_models: Sequence[str] = (),
    initial: str | None = None,
    compress: bool = False,
    per_run: bool = False,
    device: str = "auto",
    scheduler: str | None = None,
    overwrite: bool = False,
) -> str:
    """Returns a sentence on what was written.

    `reductions` are arguments of `prepare`. `default_members` draws as many as make one prediction.
    """
    check_ending(out, per_run)
    steps = {
        name: value for name, value in (reductions or {}).items() if value is not None and value is not False
    }
    folder = model_folder(model)
    paths = [
        folder,
        *(expand_paths([initial]) if initial else []),
        *(path for path in (forcing, regions) if isinstance(path, Path) and path.exists()),
    ]
    protected = [*paths, folder / FIELDS_FILE, folder / "results.nc"]
    check_target(out, overwrite, protected, kind="emulator run")
    emulator = Emulator.load(model, device).select(climate_models)
    if default_members:
        request = replace(request, members=emulator.settings.default_members)
    outlines = outlines_of(regions, boxes or {})
    level = {"warming": forcing} if isinstance(forcing, float) else {}
    settings = {**asdict(request), **level, **steps, "emulator": emulator.settings.model_dump()}
    with collect_notices() as notices:
        table = as_warming(forcing, request.scenario) if is_warming and forcing is not None else forcing
        plan, reduced = emulator.plan(table, request, initial), None
        if steps or outlines or Path(out).suffix.lower() == ".csv":
            if compress:
                raise InputError("--compress is for whole fields in .nc or .zarr. Leave it out.")
            drawn = (plan.on_cpu() if scheduler else plan).lazy()
            reduced = prepare(drawn, regions=outlines, **steps)
    attributes = as_attributes({**provenance(settings, paths), "notices": notices})
    with staged(out, overwrite, protected, kind="emulator run") as draft:
        if reduced is None:
            write_run(plan, draft, attributes, compress, scheduler, per_run)
        else:
            with cluster(scheduler), one_thread():
                write_dataset(reduced.assign_attrs(attributes), draft, per_run)
    (first, last), count = request.years, len(emulator.models)
    kind = "member" if request.members == 1 else "members"
    kind = f"synthetic {kind}" if emulator.synthetic else kind
    each = f" for each of {count} climate models" if count > 1 else ""
    return f"Wrote {request.members} {kind} of {request.scenario}{each}, {first}–{last}, to {out}"
