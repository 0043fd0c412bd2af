"""Run a saved emulator into a file."""

from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path

from climsignal.data.reading import expand_paths
from climsignal.emulator.emulator import Emulator
from climsignal.emulator.sampling import RunRequest, check_run_file, write_run
from climsignal.emulator.store import model_folder
from climsignal.learning.saved import FIELDS_FILE
from climsignal.runtime.notices import collect_notices
from climsignal.runtime.provenance import as_attributes, provenance
from climsignal.runtime.writing import check_target, staged


def run_to_file(
    model: Path,
    forcing: Path | float | None,
    request: RunRequest,
    out: Path,
    *,
    default_members: bool = False,
    climate_models: Sequence[str] = (),
    initial: str | None = None,
    compress: bool = False,
    per_run: bool = False,
    device: str = "auto",
    scheduler: str | None = None,
    overwrite: bool = False,
) -> str:
    """Returns a sentence on what was written. `default_members` draws as many as make one prediction."""
    check_run_file(out, per_run)
    folder = model_folder(model)
    paths = [
        folder,
        *(expand_paths([initial]) if initial else []),
        *([forcing] if isinstance(forcing, Path) else []),
    ]
    protected = [*paths, folder / FIELDS_FILE, folder / "results.nc"]
    check_target(out, overwrite, protected, kind="emulator run")
    emulator = Emulator.load(model, device).select(climate_models)
    if default_members:
        request = replace(request, members=emulator.settings.default_members)
    with collect_notices() as notices:
        plan = emulator.plan(forcing, request, initial)
    level = {"warming": forcing} if isinstance(forcing, float) else {}
    record = provenance({**asdict(request), **level, "emulator": emulator.settings.model_dump()}, paths)
    with staged(out, overwrite, protected, kind="emulator run") as draft:
        write_run(plan, draft, as_attributes({**record, "notices": notices}), compress, scheduler, per_run)
    (first, last), count = request.years, len(emulator.models)
    kind = "synthetic " * emulator.synthetic + ("member" if request.members == 1 else "members")
    each = f" for each of {count} climate models" * (count > 1)
    return f"Wrote {request.members} {kind} of {request.scenario}{each}, {first}–{last}, to {out}"
