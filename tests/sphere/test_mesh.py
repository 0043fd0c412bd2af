import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial import SphericalVoronoi
from scipy.spatial.distance import cdist

from climsignal.sphere import mesh
from climsignal.sphere.cells import unit_vectors


def scattered(count, seed):
    points = np.random.default_rng(seed).normal(size=(count, 3))
    return points / np.linalg.norm(points, axis=1, keepdims=True)


def pieces(neighbours):
    count, k = neighbours.shape
    links = csr_array((np.ones(count * k), neighbours.ravel(), np.arange(count + 1) * k), (count, count))
    return connected_components(links, directed=False)[0]


@given(st.integers(2, 60), st.integers(1, 12), st.integers(0, 99))
def test_neighbours_match_a_search_of_all_pairs(count, k, seed):
    points = scattered(count, seed)
    expected = np.argsort(cdist(points, points), axis=1)[:, 1 : k + 1]
    np.testing.assert_array_equal(mesh.nearest_neighbours(points, k), expected)


def test_coinciding_nodes_are_never_their_own_neighbours():
    points = np.vstack([np.tile([0.0, 0.0, 1.0], (9, 1)), scattered(5, 0)])
    assert (mesh.nearest_neighbours(points, 4) != np.arange(14)[:, None]).all()


@given(st.integers(20, 2000))
def test_the_fibonacci_mesh_is_connected(count):
    assert pieces(mesh.nearest_neighbours(mesh.fibonacci_sphere(count), 4)) == 1


def test_the_fibonacci_mesh_is_even():
    areas = SphericalVoronoi(mesh.fibonacci_sphere(300)).calculate_areas()
    np.testing.assert_allclose(areas, 4 * np.pi / 300, rtol=0.1)


def test_four_neighbours_leave_the_polar_rings_of_a_fine_grid_apart():
    lat, lon = np.meshgrid(np.linspace(-90, 90, 192), np.arange(288) * 1.25, indexing="ij")
    assert pieces(mesh.nearest_neighbours(unit_vectors(lat.ravel(), lon.ravel()), 4)) > 40


def test_two_divisions_make_octants():
    points = scattered(200, 1)
    np.testing.assert_array_equal(mesh.voxel_clusters(points, 2), (points > 0) @ [4, 2, 1])


def test_pooling_takes_weighted_means():
    pooled = mesh.pooling_matrix(np.array([0, 2, 0]), np.array([1.0, 5.0, 3.0])) @ np.array([4.0, 7.0, 8.0])
    np.testing.assert_allclose(pooled, [7, 0, 7])


@given(st.integers(1, 30), st.integers(1, 12), st.integers(0, 99))
def test_interpolation_weights_by_inverse_squared_distance(count, k, seed):
    source, target = scattered(count, seed), scattered(17, seed + 100)
    squared = cdist(target, source) ** 2
    weights = np.where(squared.argsort(1).argsort(1) < k, 1 / squared, 0)
    found = mesh.interpolation_matrix(source, target, k).toarray()
    np.testing.assert_allclose(found, weights / weights.sum(1, keepdims=True))


def test_a_target_on_a_source_takes_its_value():
    points = scattered(20, 2)
    assert mesh.interpolation_matrix(points, points, 10).toarray() == pytest.approx(np.eye(20), abs=1e-10)
    np.testing.assert_array_equal(mesh.nearest_node(points, points[::-1]), np.arange(20)[::-1])
