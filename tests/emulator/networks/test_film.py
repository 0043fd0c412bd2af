import numpy as np
import pytest
import torch
import torch_geometric.nn as geometric

from climsignal.emulator.networks.film import FiLMConv
from climsignal.emulator.networks.operators import Graph, NodeMap
from climsignal.sphere import mesh


def peer_weights(peer):
    """The peer's parameters, or their gradients, in the order of `FiLMConv.weight`."""
    return [peer.lins[0].weight, peer.films[0].weight, peer.lin_skip.weight, peer.film_skip.weight]


@pytest.mark.parametrize(("batch", "nodes", "k", "widths"), [(1, 50, 4, (9, 16)), (3, 31, 6, (8, 5))])
def test_values_and_gradients_equal_pytorch_geometric(batch, nodes, k, widths):
    torch.manual_seed(0)
    graph = Graph(mesh.nearest_neighbours(mesh.fibonacci_sphere(nodes), k))
    peer, layer = geometric.FiLMConv(*widths).double(), FiLMConv(*widths).double()

    def stacked(matrices):
        return torch.cat(matrices).view(6, widths[1], widths[0]).transpose(1, 2)

    layer.load_state_dict({"weight": stacked(peer_weights(peer)), "bias": peer.films[0].bias.view(2, -1)})
    ours = torch.randn(batch, nodes, widths[0], dtype=torch.float64, requires_grad=True)
    theirs = ours.detach().clone().requires_grad_()
    found, expected = layer(ours, graph), torch.stack([peer(one, graph.edge_index) for one in theirs])
    torch.testing.assert_close(found, expected)
    with torch.no_grad():
        torch.testing.assert_close(layer(ours, graph), expected)

    direction = torch.randn_like(expected)
    found.backward(direction)
    expected.backward(direction)
    torch.testing.assert_close(ours.grad, theirs.grad)
    torch.testing.assert_close(layer.weight.grad, stacked([weight.grad for weight in peer_weights(peer)]))
    torch.testing.assert_close(layer.bias.grad.flatten(), peer.films[0].bias.grad)


def test_messages_come_from_a_nodes_own_neighbours():
    edges = Graph(np.array([[1], [2], [1]])).edge_index
    assert edges.tolist() == [[1, 2, 1], [0, 1, 2]]


def test_a_node_map_is_its_matrix_forwards_and_backwards():
    matrix = mesh.interpolation_matrix(mesh.fibonacci_sphere(12), mesh.fibonacci_sphere(40), 3)
    dense = torch.tensor(matrix.toarray(), dtype=torch.float32)
    features, direction = torch.randn(2, 12, 5, requires_grad=True), torch.randn(2, 40, 5)
    mapped = NodeMap(matrix)(features)
    mapped.backward(direction)
    torch.testing.assert_close(mapped, dense @ features)
    torch.testing.assert_close(features.grad, dense.T @ direction)
