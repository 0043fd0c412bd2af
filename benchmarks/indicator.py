"""Training 21 networks against a plain PyTorch loop, and LRP against Captum, on the synthetic Earth at 4°."""

import warnings
from dataclasses import replace

import numpy as np
import torch
import xarray as xr
from captum.attr import LRP
from torch import Tensor, nn

from benchmarks.harness import Comparison, Timing, measure, of_matrix_peak
from climsignal.indicator.explaining.relevance import attribute
from climsignal.indicator.indicator import Indicator
from climsignal.indicator.networks import Head, NetworkEnsemble, class_centres, encode_years
from climsignal.indicator.training import barnes2020 as paper
from climsignal.sphere.cells import regular_grid
from climsignal.synthetic.earth import SyntheticEarth
from climsignal.synthetic.models import MODELS
from climsignal.synthetic.scenarios import synthetic_forcing

YEARS, BASE, NETWORKS = (1920, 2099), (1961, 1990), 21
RUNS, TRAINING_RUNS, TIMED_EPOCHS = 29, 23, 4


def plain_network(first_weight: Tensor, head: Head, number: int) -> nn.Sequential:
    """One network of a stack, as ordinary layers."""
    weights = first_weight[:, number], head.second_weight[number], head.output_weight[number]
    biases = (bias[number, 0] for bias in (head.first_bias, head.second_bias, head.output_bias))
    layers = [nn.Linear(*weight.shape) for weight in weights]
    for layer, weight, bias in zip(layers, weights, biases, strict=True):
        layer.load_state_dict({"weight": weight.T, "bias": bias})
    return nn.Sequential(layers[0], nn.ReLU(), layers[1], nn.ReLU(), layers[2])


def plain_loop(problem: paper.DescentProblem, number: int = 0) -> nn.Sequential:
    """The paper's recipe for one network, as a user would write it."""
    network, labels = plain_network(problem.first_weight, problem.head, number), problem.labels[number]
    optimiser = torch.optim.SGD(
        [{"params": [network[0].weight], "weight_decay": 0.02}, {"params": list(network.parameters())[1:]}],
        lr=0.01,
        momentum=0.9,
        nesterov=True,
    )
    for _ in range(problem.blocks):
        for rows in next(problem.order).split(32):
            optimiser.zero_grad()
            nn.functional.binary_cross_entropy(
                network(problem.inputs[rows]).softmax(-1), labels[rows]
            ).backward()
            optimiser.step()
    return network


def captum_relevance(ensemble: NetworkEnsemble, maps: Tensor) -> Tensor:
    """LRP-ε from each network's winning class, with all maps as one batch; the mean over the networks."""
    total = torch.zeros_like(maps)
    for fold in ensemble.folds:
        inputs = fold.scaled(maps).requires_grad_()
        for number in range(len(fold)):
            network = plain_network(fold.first_weight, fold.head, number)
            with torch.no_grad():
                winner = network(inputs).argmax(1)
            with warnings.catch_warnings(action="ignore"):
                total += LRP(network).attribute(inputs, target=winner).detach()
    return total / len(ensemble)


def _loop_timing(maps: Tensor) -> tuple[Timing, str]:
    """The loop's time for all networks and epochs, and how closely our descent follows it."""
    inputs = maps[: TRAINING_RUNS * len(maps) // RUNS].clone()
    paper.standardise(inputs)
    labels = encode_years(torch.arange(YEARS[0], YEARS[1] + 1), class_centres(*YEARS)).repeat(
        1, TRAINING_RUNS, 1
    )

    def problem() -> paper.DescentProblem:
        return paper.make_problem(inputs, labels, TIMED_EPOCHS, np.random.default_rng(0))

    plain_loop(replace(problem(), blocks=1))
    posed, cpu = problem(), torch.device("cpu")
    loop = measure(lambda: plain_loop(posed))
    ((weight, _),) = paper.descend([problem()], cpu, paper.precision(cpu))
    theirs = loop.result[0].weight.detach().T
    gap = float((weight[:, 0] - theirs).norm() / theirs.norm())
    if gap > 0.02:
        raise AssertionError(f"The batched descent is {gap:.1%} away from the plain loop's weights.")
    return loop.scaled(
        NETWORKS * paper.EPOCHS / TIMED_EPOCHS
    ), f"weights within {gap:.1e} after {TIMED_EPOCHS} epochs"


def _fit(runs: xr.Dataset, recipe: str) -> tuple[Timing, float]:
    """The whole of `fit`, calibration included, and the held-out error."""
    indicator = Indicator(base=BASE, recipe=recipe, networks=NETWORKS, split="model", device="cpu")
    timing = measure(lambda: indicator.fit(runs))
    dates = indicator.predict(runs)
    return timing, float(abs(dates["predicted_year"] - dates["year"]).mean())


def run() -> list[Comparison]:
    earth = SyntheticEarth(regular_grid(45, 90))
    runs = earth.simulate(synthetic_forcing(), "high", YEARS, 3, list(MODELS), ["tas"], annual=True).runs
    runs = runs.isel(simulation=slice(RUNS))
    default, default_error = _fit(runs, "default")
    maps = torch.from_numpy(default.result.trained.layout.flatten(default.result.anomalies(runs))).flatten(
        0, 1
    )
    loop, closeness = _loop_timing(maps)
    barnes, barnes_error = _fit(runs, "barnes2020")
    if default_error > barnes_error:
        raise AssertionError(
            f"The default errs by {default_error:.1f} years, the paper's by {barnes_error:.1f}."
        )

    ensemble = barnes.result.trained.ensemble
    ours = measure(lambda: attribute(ensemble, maps, "lrp_epsilon"), repeats=2)
    captum = measure(lambda: captum_relevance(ensemble, maps))
    gap = float((ours.result - captum.result).norm() / captum.result.norm())
    if gap > 0.01:
        raise AssertionError(f"LRP differs from Captum's by {gap:.1%}.")
    size = f"about {TRAINING_RUNS * len(maps) // RUNS} maps × {maps.shape[1]} cells"
    errors = f"held-out error {default_error:.1f} years against {barnes_error:.1f} (synthetic)"
    rate = of_matrix_peak(4 * maps.numel() * NETWORKS * paper.UNITS, ours.seconds)
    return [
        Comparison(f"{NETWORKS} networks, `barnes2020`, {size}", barnes, loop, 4, closeness),
        Comparison(f"{NETWORKS} networks, default recipe, same maps", default, loop, 30, errors),
        Comparison(
            f"LRP-ε, {len(maps)} maps × {NETWORKS} networks", ours, captum, 5, f"within {gap:.0e}", rate
        ),
    ]
