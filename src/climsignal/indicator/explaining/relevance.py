"""Layerwise relevance propagation and integrated gradients, for many networks at once.

Every method here gives a cell the sum of a few terms input × (sensitivity · first-layer weight),
where the sensitivity belongs to a hidden unit. So the work on the grid is one matrix product for all
networks, whether the result is wanted for each map or for each network.
"""

from collections.abc import Iterator
from typing import Literal, NamedTuple

import numpy as np
import torch
import xarray as xr
from torch import Tensor

from climsignal.indicator.inputs.layout import YearlyMaps
from climsignal.indicator.networks import NetworkEnsemble, Networks, by_network, in_batches, side_by_side
from climsignal.indicator.trained import TrainedIndicator

Method = Literal["lrp", "lrp_all_classes", "lrp_epsilon", "integrated_gradients"]
METHODS: tuple[Method, ...] = ("lrp", "lrp_all_classes", "lrp_epsilon", "integrated_gradients")

EPSILON = 1e-6
PATH_STEPS = 32
REMOVED_SHARES = (0.05, 0.1, 0.2)
_MAPS_FOR_EACH_FOLD = 48


class _Term(NamedTuple):
    inputs: Tensor  # (map, feature)
    sensitivity: Tensor  # (network, map, unit)
    weight: Tensor  # (feature, network, unit)


def attribute(
    ensemble: NetworkEnsemble, maps: Tensor, method: Method, baseline: Tensor | None = None
) -> Tensor:
    """(map, feature): the mean over the networks.

    `lrp` is α=1, β=0 from the winning class, and `lrp_all_classes` from each class by its probability;
    both sum to one. `lrp_epsilon` is the signed share of the winning logit. `integrated_gradients` is in
    years, and sums to the date less that of `baseline`, (feature,).
    """
    result = torch.zeros_like(maps)
    for some, total in zip(in_batches(maps), in_batches(result), strict=True):
        for fold in ensemble.folds:
            for inputs, sensitivity, weight in _terms(fold, ensemble.centres, some, method, baseline):
                total.addcmul_(inputs, side_by_side(sensitivity / len(ensemble)) @ weight.flatten(1).T)
    return result


def mean_for_each_network(
    ensemble: NetworkEnsemble, maps: Tensor, method: Method, baseline: Tensor | None = None
) -> Tensor:
    """(network, feature): the mean over the maps."""
    means = []
    for fold in ensemble.folds:
        total = maps.new_zeros(maps.shape[1], len(fold))
        for inputs, sensitivity, weight in _terms(fold, ensemble.centres, maps, method, baseline):
            total += (inputs.T @ side_by_side(sensitivity)).view_as(weight).mul_(weight).sum(2)
        means.append(total.T / len(maps))
    return torch.cat(means)


def _terms(
    fold: Networks, centres: Tensor, maps: Tensor, method: Method, baseline: Tensor | None
) -> Iterator[_Term]:
    inputs, weight = fold.scaled(maps), fold.first_weight
    preactivation = by_network(inputs @ weight.flatten(1), len(fold))
    if method == "integrated_gradients":
        assert baseline is not None
        slope = _mean_slope(fold, centres, fold.preactivation(baseline[None]), preactivation)
        yield _Term((maps - baseline).mul_(fold.gain), slope, weight)
    elif method == "lrp_epsilon":
        yield _Term(inputs, _epsilon_rule(fold, preactivation), weight)
    else:
        # The positive part of a product x·w is (|x||w| + x·w) / 2, whatever the signs.
        sizes, magnitude = inputs.abs(), weight.abs()
        positive = by_network(sizes @ magnitude.flatten(1), len(fold)).add_(preactivation)
        relevance = _positive_rule(fold, preactivation, method == "lrp_all_classes") * (positive > 0)
        shares = _ratio(_ratio(relevance, relevance.sum(-1, keepdim=True)), positive)
        yield _Term(sizes, shares, magnitude)
        yield _Term(inputs, shares, weight)


def _winning(logits: Tensor) -> Tensor:
    return torch.zeros_like(logits).scatter_(-1, logits.argmax(-1, keepdim=True), 1)


def _ratio(top: Tensor, bottom: Tensor) -> Tensor:
    return torch.where(bottom > 0, top / bottom, 0)


def _positive_rule(fold: Networks, preactivation: Tensor, all_classes: bool) -> Tensor:
    """The relevance of the first hidden layer's units. Biases take none."""
    head, active = fold.head, fold.head.activations(preactivation)
    relevance = active.logits.softmax(-1) if all_classes else _winning(active.logits)
    for below, weight in ((active.second, head.output_weight), (active.first, head.second_weight)):
        weight = weight.clamp(min=0)
        relevance = below * (_ratio(relevance, below @ weight) @ weight.mT)
    return relevance


def _epsilon_rule(fold: Networks, preactivation: Tensor) -> Tensor:
    """Each first hidden unit's relevance over its sum. Biases keep their share, as in Captum."""
    head, active = fold.head, fold.head.activations(preactivation)
    start = _winning(active.logits) * active.logits.abs() / (active.logits.abs() + EPSILON)
    second = (start @ head.output_weight.mT).mul_(active.second / (active.second + EPSILON))
    return (second @ head.second_weight.mT).mul_(active.first / (active.first + EPSILON))


def _mean_slope(fold: Networks, centres: Tensor, start: Tensor, end: Tensor) -> Tensor:
    """The gradient of the date with respect to the pre-activation, averaged along the line between two."""
    total, years = torch.zeros_like(end), centres - centres.mean()
    for step in range(PATH_STEPS):
        active = fold.head.activations(torch.lerp(start, end, (step + 0.5) / PATH_STEPS))
        probabilities = active.logits.softmax(-1)
        total += fold.head.backward(active, probabilities * (years - probabilities @ years[:, None]))[0]
    return total / PATH_STEPS


def faithfulness(trained: TrainedIndicator, maps: YearlyMaps, fold_of_run: np.ndarray) -> xr.Dataset:
    """On `attribution`: how many years a date moves without its top cells, and without as many at random.

    Maps are held out where any are. A cell is taken away by giving it the method's own baseline.
    """
    random, shifts = np.random.default_rng(trained.settings.seed), []
    baseline = torch.from_numpy(trained.baseline_map)
    for fold in range(len(trained.ensemble.folds)):
        runs = np.flatnonzero(fold_of_run == fold) if (fold_of_run == fold).any() else [0]
        chosen = random.choice(runs, _MAPS_FOR_EACH_FOLD), random.choice(len(maps.years), _MAPS_FOR_EACH_FOLD)
        networks, sample = trained.ensemble.only(fold), torch.from_numpy(maps.values[chosen])
        chance = torch.from_numpy(random.random(sample.shape, np.float32))
        shifts.append([_shifts(networks, sample, method, baseline, chance) for method in METHODS])
    by_method, by_chance = np.mean(shifts, 0).T
    variables = {
        "faithfulness": (
            "attribution",
            by_method,
            {"long_name": "Shift of the date without top cells (years)"},
        ),
        "faithfulness_of_random_map": ("attribution", by_chance, {"long_name": "The same for random cells"}),
    }
    return xr.Dataset(variables, {"attribution": list(METHODS)})


def _shifts(
    networks: NetworkEnsemble, maps: Tensor, method: Method, baseline: Tensor, chance: Tensor
) -> list[float]:
    dates, importance = networks.date(maps), attribute(networks, maps, method, baseline)
    if method == "integrated_gradients":
        importance *= importance.sum(1, keepdim=True).sign()
    else:
        baseline = networks.folds[0].centre
    counts = [max(1, round(share * maps.shape[1])) for share in REMOVED_SHARES]

    def shift(ranking: Tensor) -> float:
        top = ranking.topk(max(counts)).indices
        without = (maps.scatter(1, top[:, :count], baseline[top[:, :count]]) for count in counts)
        return float(np.mean([(networks.date(each) - dates).abs().mean() for each in without]))

    return [shift(importance), shift(chance)]
