"""Graphs on the sphere, and maps between them. Positions are (node, 3) vectors."""

import numpy as np
from scipy.sparse import csr_array
from scipy.spatial import KDTree

_SMALLEST_SQUARED_DISTANCE = 1e-16


def fibonacci_sphere(count: int) -> np.ndarray:
    """`count` evenly spread unit vectors, south to north. Linking 4 or more neighbours connects them."""
    steps = np.arange(count)
    height = (2 * steps + 1) / count - 1
    longitude = np.pi * (3 - np.sqrt(5)) * steps
    radius = np.sqrt(1 - height**2)
    return np.column_stack([radius * np.cos(longitude), radius * np.sin(longitude), height])


def nearest_neighbours(positions: np.ndarray, k: int) -> np.ndarray:
    """The `k` other nodes nearest to each node, (node, k), nearest first.

    With `k` nodes or fewer, every node gets all the others; a lone node is its own neighbour.
    """
    count = len(positions)
    if count == 1:
        return np.zeros((1, 1), dtype=np.int64)
    k = min(k, count - 1)
    _, found = KDTree(positions).query(positions, k + 1)
    # Where nodes coincide, as at a grid's pole, a node need not come first in its own list.
    others_first = np.argsort(found == np.arange(count)[:, None], axis=1, kind="stable")
    return np.take_along_axis(found, others_first[:, :k], axis=1).astype(np.int64)


def nearest_node(nodes: np.ndarray, positions: np.ndarray) -> np.ndarray:
    """For each position, the index of the nearest of `nodes`."""
    return KDTree(nodes).query(positions)[1].astype(np.int64)


def voxel_clusters(positions: np.ndarray, divisions: int) -> np.ndarray:
    """Each node's voxel when the cube round the unit sphere is cut into `divisions`³.

    Occupied voxels alone are numbered, from 0 with no gaps.
    """
    voxels = np.clip(np.floor((positions + 1) / 2 * divisions), 0, divisions - 1).astype(np.int64)
    return np.unique(np.ravel_multi_index(tuple(voxels.T), (divisions,) * 3), return_inverse=True)[1]


def pooling_matrix(clusters: np.ndarray, weights: np.ndarray | None = None) -> csr_array:
    """(cluster, node) matrix of weighted means over each cluster. An empty cluster gives zero."""
    weights = np.ones(len(clusters)) if weights is None else np.asarray(weights, dtype=float)
    totals = np.bincount(clusters, weights)
    shares = weights / np.where(totals > 0, totals, 1)[clusters]
    return csr_array((shares, (clusters, np.arange(len(clusters)))))


def interpolation_matrix(source: np.ndarray, target: np.ndarray, k: int) -> csr_array:
    """(target, source) matrix that weights the `k` nearest sources by inverse squared distance.

    Each row sums to one, and a target that lies on a source takes that source's value.
    """
    k = min(k, len(source))
    distances, found = KDTree(source).query(target, list(range(1, k + 1)))
    weights = 1 / np.maximum(distances**2, _SMALLEST_SQUARED_DISTANCE)
    weights /= weights.sum(axis=1, keepdims=True)
    starts = np.arange(len(target) + 1) * k
    return csr_array((weights.ravel(), found.ravel(), starts), shape=(len(target), len(source)))
