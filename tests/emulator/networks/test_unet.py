import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from climsignal.emulator.networks import frozen
from climsignal.emulator.networks.frozen import FastUNet, FrozenUNet
from climsignal.emulator.networks.layers import LAYERS, layer_type
from climsignal.emulator.networks.operators import Dense
from climsignal.emulator.networks.unet import GraphUNet, Pyramid, deepest_divisions
from climsignal.emulator.scoring.comparing import _usual_entries
from climsignal.runtime.errors import InputError
from climsignal.sphere.cells import Cells, regular_grid


def cells(rows, columns):
    return Cells.of(regular_grid(rows, columns))


def lively_network(rows, columns, width):
    """Gains near one, so that the coarsest level shows in the output and nothing overflows."""
    torch.manual_seed(0)
    network = GraphUNet(Pyramid.of(cells(rows, columns)), 5, 2, width).requires_grad_(False)
    for layer in (*network.down, *network.up, *network.last):
        layer.weight[[0, 1, 4]] *= 1.5
        layer.weight[[2, 5]] *= 0.1
        layer.bias[1] += 0.5
    return network


def test_voxels_are_the_papers_on_its_grid_and_scale_with_the_cells():
    assert [deepest_divisions(cells(*shape)) for shape in [(192, 288), (96, 144), (24, 36)]] == [30, 15, 4]
    one_hemisphere = Cells.of(regular_grid(192, 288).isel(lon=slice(144)))
    assert deepest_divisions(one_hemisphere) == 30


def test_the_network_has_the_papers_shape():
    pyramid = Pyramid.of(cells(24, 36))
    network = GraphUNet(pyramid, 10, 6)
    assert [layer.weight.shape[-1] for layer in network.down] == [64, 128, 256, 512]
    assert [neighbours.shape[1] for neighbours in pyramid.neighbours] == [4] * 5
    assert (np.diff([len(neighbours) for neighbours in pyramid.neighbours]) < 0).all()
    assert all((np.diff(matrix.indptr) == 10).all() for matrix in pyramid.interpolation)


@settings(max_examples=12)
@given(st.integers(1, 20), st.integers(1, 30), st.integers(1, 3), st.sampled_from([-1, 1000]))
def test_the_frozen_network_is_the_same_function(rows, columns, batch, interpolation_cost):
    network = lively_network(rows, columns, width=6)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(frozen, "_BLOCK_ELEMENTS_PER_THREAD", 1)
        patch.setattr(frozen, "_FEWEST_BLOCK_ROWS", 50)
        patch.setattr(frozen, "_INTERPOLATION_COST", interpolation_cost)
        fast = FrozenUNet(network, batch, torch.float32)
    for features in torch.randn(2, batch, rows * columns, 5):
        torch.testing.assert_close(fast(features), network(features), rtol=1e-4, atol=1e-5)


def test_any_number_of_maps_go_through_in_groups(monkeypatch):
    monkeypatch.setitem(frozen._GROUP_ELEMENTS, "cpu", 3 * 54 * 6)
    network, features = lively_network(6, 9, width=6), torch.randn(8, 54, 5)
    fast = FastUNet(network)
    for count in (8, 1, 7):
        torch.testing.assert_close(fast(features[:count]), network(features[:count]), rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("rows", [1, 700])
def test_a_dense_layer_is_a_matrix_product_by_either_kernel(rows):
    torch.manual_seed(0)
    values, matrix, bias = torch.randn(rows, 50)[:, :40], torch.randn(40, 30), torch.randn(30)
    expected = (values.double() @ matrix.double() + bias).float()
    torch.testing.assert_close(Dense(matrix, bias, torch.float32)(values), expected, rtol=1e-5, atol=1e-4)


def test_every_weight_shows_in_the_output_that_is_compared_above():
    network, features = lively_network(12, 18, width=6), torch.randn(1, 216, 5)
    before = network(features)
    network.up[-1].weight *= 2
    assert not torch.allclose(network(features), before, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_the_gpus_bfloat16_stays_near_float32(device, monkeypatch):
    monkeypatch.setattr(torch.backends.mkldnn, "enabled", False)  # oneDNN's bfloat16 needs some processors.
    torch.manual_seed(0)
    network = GraphUNet(Pyramid.of(cells(12, 18)), 5, 2, width=32).requires_grad_(False)
    features = torch.randn(2, 216, 5)
    expected = network(features)
    for dtype, tolerance in [(torch.float32, 1e-3), (torch.bfloat16, 0.03)]:
        found = FrozenUNet(network.to(device), 2, dtype)(features.to(device)).cpu()
        assert (found - expected).square().mean().sqrt() < tolerance * expected.std(1).mean()


@pytest.mark.parametrize("name", LAYERS)
def test_each_layer_type_trains_under_autocast_and_keeps_a_batchs_members_apart(name):
    torch.manual_seed(0)
    network = GraphUNet(Pyramid.of(cells(6, 9)), 5, 2, width=8, layer=layer_type(name))
    features = torch.randn(2, 54, 5)
    with torch.autocast("cpu", torch.bfloat16):
        network(features).square().mean().backward()
    assert all(weight.grad is not None for weight in network.parameters())
    assert any(weight.grad.any() for weight in network.down[0].parameters())
    network.eval()
    torch.testing.assert_close(network(features)[1:], network(features[1:]))


def test_there_are_twenty_layer_types_and_an_unknown_one_is_refused():
    assert len(set(LAYERS)) >= 20
    with pytest.raises(InputError, match=r"Unknown layer type 'Magic'.*SAGEConv"):
        layer_type("Magic")


def test_a_pytorch_too_new_for_the_library_leaves_the_papers_layer_and_the_comparison(monkeypatch):
    def fail(name):
        raise AttributeError("module 'torch.jit' has no attribute 'script'")

    monkeypatch.setattr("climsignal.emulator.networks.layers.import_module", fail)
    with pytest.raises(InputError, match=r"GCNConv needs .*torch<2\.15"):
        layer_type("GCNConv")
    models, layers = _usual_entries(difference=False)
    assert "gcnn" in models and not layers and layer_type("FiLMConv").__name__ == "FiLMConv"
