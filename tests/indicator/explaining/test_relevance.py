import numpy as np
import pytest
import torch
from captum.attr import IntegratedGradients
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.indicator import captum_relevance, plain_network
from climsignal.indicator.explaining.relevance import METHODS, PATH_STEPS, attribute, mean_for_each_network
from climsignal.indicator.networks import Head, NetworkEnsemble, Networks
from climsignal.indicator.training.stack import head_shapes
from climsignal.synthetic.planted import PLANTED_COOLING


def random_case(seed, sizes=(2, 1), biased=True):
    seeded = torch.Generator().manual_seed(seed)

    def draw(*shape):
        return torch.randn(*shape, generator=seeded)

    def fold(size):
        head = Head(*(0.3 * draw(*shape) * (biased or shape[1] > 1) for shape in head_shapes(size, 24, 6)))
        return Networks(draw(15), draw(15).abs(), 0.3 * draw(15, size, 24), head)

    return NetworkEnsemble(tuple(map(fold, sizes)), torch.arange(1905.0, 1965, 10)), draw(7, 15)


@given(st.integers(0, 10_000))
def test_relevance_is_conserved(seed):
    ensemble, maps = random_case(seed, biased=False)
    for method in ("lrp", "lrp_all_classes"):
        relevance = attribute(ensemble, maps, method)
        assert relevance.min() > -1e-6
        torch.testing.assert_close(relevance.sum(1), torch.ones(7))
    logits = torch.cat([fold.head.activations(fold.preactivation(maps)).logits for fold in ensemble.folds])
    totals = attribute(ensemble, maps, "lrp_epsilon").sum(1)
    torch.testing.assert_close(totals, logits.amax(-1).mean(0), atol=2e-3, rtol=0)


@pytest.mark.parametrize("method", ["lrp", "lrp_all_classes"])
def test_alpha1_beta0_is_the_plain_matrix_rule(method):
    ensemble, maps = random_case(0, sizes=(1,))
    (fold,) = ensemble.folds
    layers = plain_network(fold.first_weight, fold.head, 0).requires_grad_(False)
    for inputs, ours in zip(fold.scaled(maps), attribute(ensemble, maps, method), strict=True):
        logits = layers(inputs)
        relevance = logits.softmax(0) if method == "lrp_all_classes" else (logits == logits.max()).float()
        for depth in (4, 2, 0):
            positive = (layers[depth].weight * layers[:depth](inputs)).clamp(min=0)
            relevance = relevance @ (positive / positive.sum(1, keepdim=True)).nan_to_num()
        torch.testing.assert_close(ours, relevance / relevance.sum())


def test_lrp_epsilon_is_captums():
    ensemble, maps = random_case(1)
    torch.testing.assert_close(
        attribute(ensemble, maps, "lrp_epsilon"), captum_relevance(ensemble, maps), atol=2e-4, rtol=1e-3
    )


def test_integrated_gradients_are_captums_and_sum_to_the_change_of_date():
    ensemble, maps = random_case(2)
    ours = attribute(ensemble, maps[1:], "integrated_gradients", maps[0])
    theirs = IntegratedGradients(ensemble.date).attribute(
        maps[1:], maps[:1], n_steps=PATH_STEPS, method="riemann_middle"
    )
    torch.testing.assert_close(ours, theirs.float(), atol=1e-3, rtol=1e-3)
    dates = ensemble.date(maps)
    torch.testing.assert_close(ours.sum(1), dates[1:] - dates[0], atol=0.3, rtol=0)


@pytest.mark.parametrize("method", METHODS)
def test_means_by_network_and_by_map_agree(method):
    ensemble, maps = random_case(3)
    by_network = mean_for_each_network(ensemble, maps, method, maps[0])
    torch.testing.assert_close(by_network.mean(0), attribute(ensemble, maps, method, maps[0]).mean(0))


@pytest.mark.parametrize("method", METHODS)
def test_the_planted_cooling_is_found_in_its_decades_only(indicator, results, method):
    inside = PLANTED_COOLING.box.contains(indicator.cells)
    sizes = abs(indicator.cells.stack(results[method])[:, 0])
    share, years = sizes[:, inside].sum(1) / sizes.sum(1), results["composite_year"].values
    during = share[(years >= 2010) & (years <= 2025)].mean()
    assert during > 3 * indicator.cells.area[inside].sum() / indicator.cells.area.sum()
    assert during > 3 * max(np.nanmean(share[years < 1995]), np.nanmean(share[years > 2045]))


def test_the_planted_cooling_passes_the_shuffled_null(indicator, results):
    inside = PLANTED_COOLING.box.contains(indicator.cells)
    above = indicator.cells.stack(results["lrp_above_null"].sel(composite_year=[1960, 2020]))[:, 0, inside]
    assert above[1].mean() > above[0].mean() + 0.15


def test_every_method_is_more_faithful_than_a_random_map(results):
    assert (results["faithfulness"] > 1.5 * results["faithfulness_of_random_map"]).all()


def test_composites_count_the_accurate_maps_in_their_window(results):
    accurate = (abs(results["training_year"] - results["year"]) <= 2).values
    expected = accurate[:, abs(results["year"].values - 2050) <= 2].sum()
    assert (
        results["composite_count"].sel(composite_year=2050) == results["accurate_count"][130] == expected > 0
    )


def test_eastern_china_ranks_highest_during_the_cooling(results):
    ranks = results["relevance_percentile"].sel(place="Eastern China", field="tas").swap_dims(time="year")
    assert ranks.sel(year=slice(2010, 2025)).mean() > ranks.sel(year=slice(1940, 1990)).mean() + 15
