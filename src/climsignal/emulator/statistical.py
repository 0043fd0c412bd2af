"""The parts of the `default` and `linear` models, and the order in which they are fitted."""

from contextlib import nullcontext
from dataclasses import asdict
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch

from climsignal.emulator.layout import Layout
from climsignal.emulator.marginals.climate import ForcedClimate
from climsignal.emulator.marginals.distributions import Distributions
from climsignal.emulator.marginals.local import residual_spread
from climsignal.emulator.marginals.model import Marginals
from climsignal.emulator.marginals.network import TrainedNetwork
from climsignal.emulator.marginals.training import WIDTH, train_network, validate
from climsignal.emulator.response.error import ResponseError
from climsignal.emulator.response.forced import ForcedResponse
from climsignal.emulator.response.regression import Regression
from climsignal.emulator.settings import DefaultSettings, EmulatorSettings
from climsignal.emulator.state import Parts
from climsignal.emulator.training_data import RunSet, Sample, choose_cells
from climsignal.emulator.variability.anomalies import write_anomalies
from climsignal.emulator.variability.copula import Copula
from climsignal.emulator.variability.model import InternalVariability
from climsignal.emulator.variability.modes import pooling
from climsignal.emulator.years import MONTHS
from climsignal.runtime.errors import InputError
from climsignal.runtime.resources import require_memory
from climsignal.runtime.threads import one_thread

_LEAST_YEARS = 10
# The network learns from many cells at once. With fewer it has too little to go on.
_LEAST_CELLS_FOR_MONTHS, _LEAST_CELLS_FOR_YEARS = 64, 256


def fit(
    data: RunSet, settings: EmulatorSettings, device: torch.device, work: Path | None
) -> tuple[Parts, dict[str, Any]]:
    """Train and score with some runs held out, then fit the statistics again on all of them."""
    check_size(data)
    layout = data.layout
    with one_thread() if layout.is_small else nullcontext():
        network, summary = _validate(data, settings, device, work)
        response, error = fit_response(data)
        climate = ForcedClimate(
            layout, response, error, Marginals.fit(data, response, network, device), device
        )
        return (climate, Copula(fit_variability(data, climate, work), device)), summary


def fit_variability(
    data: RunSet, climate: ForcedClimate, work: Path | None, most_seasons: int = MONTHS
) -> InternalVariability:
    """Fewer seasons of innovations make a smaller model."""
    layout = data.layout
    if work:
        work.mkdir(parents=True, exist_ok=True)
    with torch.no_grad(), TemporaryDirectory(dir=work) as folder:
        series, pool = (
            write_anomalies(data, climate.distributions, Path(folder)),
            pooling(layout, climate.spread),
        )
        return InternalVariability.fit(
            series, pool, len(layout.variables), layout.steps_per_year, most_seasons
        )


def restore(
    layout: Layout,
    settings: EmulatorSettings,
    summary: dict[str, Any],
    saved: dict[str, Any],
    device: torch.device,
) -> Parts:
    variability = InternalVariability.restore(saved["variability"])
    return ForcedClimate.restore(layout, saved, device), Copula(variability, device)


def fit_response(data: RunSet) -> tuple[ForcedResponse, ResponseError]:
    regression = Regression(data, Sample.draw(data, choose_cells(data.layout)))
    return ForcedResponse.fit(regression), ResponseError.fit(regression)


def check_size(data: RunSet) -> None:
    if data.year_count < _LEAST_YEARS or max(len(run.years) for run in data.runs) < 3:
        raise InputError(
            f"The runs hold {data.year_count} whole years. The emulator needs {_LEAST_YEARS}, with "
            "three in a row, and is good only with a hundred or more. Add runs."
        )
    maps = data.runs[0].features[0].size + 170 * data.layout.steps_per_year
    require_memory(4 * maps * data.layout.valid.size, "This fit", "Use fewer variables, or `prepare --grid`.")


def _wants_network(settings: DefaultSettings, layout: Layout) -> bool:
    """If it is asked for, or can gain. Annual means are close to normal, unless they meet a bound."""
    if settings.epochs or settings.width:
        return True
    if layout.steps_per_year > 1:
        return len(layout.cells) >= _LEAST_CELLS_FOR_MONTHS
    return len(layout.cells) >= _LEAST_CELLS_FOR_YEARS and bool(np.isfinite(layout.bounds).any())


def _validate(
    data: RunSet, settings: EmulatorSettings, device: torch.device, work: Path | None
) -> tuple[TrainedNetwork | None, dict[str, Any]]:
    (training, validation), layout = data.split(), data.layout
    seen, held = (Sample.draw(side, choose_cells(layout)) for side in (training, validation))
    response = ForcedResponse.fit(Regression(training, seen))
    summary: dict[str, Any] = {"held_out": validation.describe(beside=training)}
    if not (isinstance(settings, DefaultSettings) and _wants_network(settings, layout)):
        response = response.subset(torch.from_numpy(seen.cells))
        normal = Distributions.normal(
            layout, response, residual_spread([(seen.features, seen.values)], response)
        )
        return None, summary | {"skill": validate(normal, held, layout)[1]}

    shaped, log = train_network(layout, response, seen, held, settings, device, work)
    switches, skill = validate(shaped, held, layout)
    shaper = shaped.to(torch.device("cpu")).shaper
    assert shaper and switches
    network = TrainedNetwork(
        settings.width or WIDTH, shaper.network.state_dict(), shaper.static.scales, switches
    )
    return network if switches.shapes.any() else None, summary | {"training": asdict(log), "skill": skill}
