"""`climsignal assess`."""

from pathlib import Path
from typing import Annotated

import typer

from climsignal.cli.options import Device, OutFolder, Overwrite, Scheduler, print_finding

app = typer.Typer()


@app.command()
def assess(
    study: Annotated[Path, typer.Argument(metavar="STUDY.toml", help="Pathways, goals and scope.")],
    out: OutFolder,
    seed: Annotated[int | None, typer.Option(min=0, max=2**32 - 1, help="Replaces the study's seed.")] = None,
    device: Device = "auto",
    scheduler: Scheduler = None,
    overwrite: Overwrite = False,
) -> None:
    """Find how often each goal fails under each pathway. Run it again after a kill, and it resumes."""
    from climsignal.workflows.assessment import assess_study

    report = assess_study(study, out, seed=seed, scheduler=scheduler, device=device, overwrite=overwrite)
    print_finding(report.finding, out)
