"""All three jobs on the synthetic Earth, told as one story, and then a study of real climate models."""

from pathlib import Path

import xarray as xr

from climsignal.data.output import write_csv
from climsignal.emulator.emulator import Emulator
from climsignal.indicator.indicator import Indicator
from climsignal.report.demo import REAL_STUDY, demo_report
from climsignal.report.page import Report
from climsignal.runtime.progress import console
from climsignal.runtime.provenance import provenance
from climsignal.runtime.writing import staged
from climsignal.synthetic.earth import SyntheticEarth
from climsignal.synthetic.models import MODELS, SyntheticModel
from climsignal.synthetic.scenarios import INPUTS, TEST_SCENARIO, TRAINING_SCENARIOS, synthetic_forcing
from climsignal.workflows import emulator as emulating
from climsignal.workflows import indicator as indicating
from climsignal.workflows.assessment import assess_study, write_injection_study, write_synthetic_study
from climsignal.workflows.emulator_inputs import TrainingInputs
from climsignal.workflows.evaluation import evaluate_ensemble
from climsignal.workflows.results import write_results

_VARIABLES, _YEARS = ("tas", "pr"), (2015, 2089)


def run_demo(
    out: Path, seed: int = 0, device: str = "auto", overwrite: bool = False
) -> tuple[Report, Report]:
    """The synthetic story, and the study of real models. Each job leaves its results in a folder of `out`."""
    earth = SyntheticEarth(seed=seed, cooling=None)
    with staged(out, overwrite, kind="demo") as draft:
        draft.mkdir()
        write_csv(synthetic_forcing(), draft / "forcing.csv")
        console.print("1 of 5: dating the maps of ten synthetic models")
        parts = {"indicator": _date_maps(earth, draft / "indicator", seed, device)}
        console.print("2 of 5: learning an emulator of one of them")
        emulator = Emulator(device=device, inputs=INPUTS, width=24, epochs=4, seed=seed)
        parts["emulator"] = emulating.fit_ensemble(emulator, _training_inputs(earth), draft / "emulator")
        console.print("3 of 5: testing it on a scenario that it has not seen")
        unseen = _simulate(earth, TEST_SCENARIO, (2030, _YEARS[1]))
        parts["evaluation"] = evaluate_ensemble(
            emulator, unseen, synthetic_forcing(), draft / "evaluation", 6, seed
        )
        console.print("4 of 5: assessing an aerosol injection on it")
        parts["assessment"] = assess_study(
            write_synthetic_study(draft), draft / "assessment", seed=seed, device=device
        )
        console.print("5 of 5: leaving the synthetic Earth, to ask three real climate models the same")
        real = assess_study(write_injection_study(draft), draft / REAL_STUDY, seed=seed, device=device)
        report = demo_report(parts)
        findings = {name: part.finding for name, part in parts.items()}
        results = xr.Dataset({"finding": ("part", list(findings.values()))}, {"part": list(findings)})
        write_results(draft, report, results, {"parts": findings}, provenance({"seed": seed}), ())
    return report, real


def _date_maps(earth: SyntheticEarth, out: Path, seed: int, device: str) -> Report:
    forcing = synthetic_forcing()
    runs = earth.simulate(forcing, "high", (1920, 2099), 1, list(MODELS), ["tas"], annual=True).runs
    observed = earth.simulate(
        forcing, "high", (1950, 2024), 1, SyntheticModel("Pseudo-observed"), ["tas"], annual=True
    ).runs
    indicator = Indicator("tas", seed=seed, device=device)
    return indicating.fit_and_report(
        indicator, runs, out, [observed.assign_coords(simulation=["Pseudo-observations"])]
    )


def _simulate(earth: SyntheticEarth, scenario: str, years: tuple[int, int]) -> xr.Dataset:
    return earth.simulate(synthetic_forcing(), scenario, years, members=2, variables=_VARIABLES).runs


def _training_inputs(earth: SyntheticEarth) -> TrainingInputs:
    runs = xr.concat([_simulate(earth, scenario, _YEARS) for scenario in TRAINING_SCENARIOS], "simulation")
    return TrainingInputs(runs, synthetic_forcing(), earth.static)
