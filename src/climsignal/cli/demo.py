"""`climsignal demo`."""

from pathlib import Path

import typer

from climsignal.cli.options import Device, OutFolder, Overwrite, Seed, print_finding

app = typer.Typer()


@app.command()
def demo(
    out: OutFolder = Path("climsignal-demo"),
    seed: Seed = 0,
    device: Device = "auto",
    overwrite: Overwrite = False,
) -> None:
    """Run every job on a synthetic Earth. It needs no data and no network."""
    from climsignal.workflows.demo import run_demo

    print_finding(run_demo(out, seed, device, overwrite).finding, out)
