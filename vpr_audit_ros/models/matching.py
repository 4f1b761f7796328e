"""Which patches of a query are found again in other images."""

from collections.abc import Sequence
from functools import cache

import numpy as np

from vpr_audit_ros.models.dino import LENGTH
from vpr_audit_ros.models.onnx_graphs import Graph, Program
from vpr_audit_ros.types import COLUMNS, PATCHES, ROWS

_POSITIONS = np.stack(np.divmod(np.arange(PATCHES), COLUMNS)).astype(np.int8)
_BATCH_SIZE = 12
"""References matched at once: few enough that their similarity tables fit the CPU's cache."""
_SUPPORT_RADIUS = 2
"""In patches. Matches within it support a match if they are displaced alike, to within one patch."""
_MIN_SUPPORTERS = 3
"""A match with fewer is dropped."""
_ALIKE_COSINE = 0.6
"""Above this cosine similarity, two patches of one image show the same kind of thing."""


def distinctness(patches: np.ndarray) -> np.ndarray:
    """A weight for each patch, 1 on average: low in a wide sky or on the side of a bus, and high for a lone sign."""
    weights = (int8_products(patches, patches) > _ALIKE_COSINE * LENGTH**2).sum(1).clip(1) ** -0.5
    return (weights / weights.mean()).astype(np.float32)


def match_patches(query: np.ndarray, references: Sequence[np.ndarray]) -> np.ndarray:
    """By reference and query patch: whether it has a mutual nearest neighbour that nearby matches support."""
    return partners_of(query, references) >= 0


def partners_of(query: np.ndarray, references: Sequence[np.ndarray]) -> np.ndarray:
    """As match_patches(), but the index of the reference's matching patch, or -1."""
    partner = np.full((len(references), PATCHES), -1, np.int16)
    for start in range(0, len(references), _BATCH_SIZE):
        stacked = np.concatenate(references[start : start + _BATCH_SIZE])
        tables = int8_products(stacked, query).reshape(-1, PATCHES, PATCHES)  # by reference, its patch and the query's
        best = tables.argmax(2)
        is_mutual = np.take_along_axis(tables, best[..., None], 2)[..., 0] >= np.take_along_axis(tables.max(1), best, 1)
        reference, patch = np.nonzero(is_mutual)
        partner[start + reference, best[reference, patch]] = patch
    return np.where(_count_supporters(partner, partner >= 0) >= _MIN_SUPPORTERS, partner, -1)


def int8_products(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """The dot product of each row of `a` with each row of `b`."""
    return _multiplier()(a=a.view(np.uint8) ^ np.uint8(128), b=np.ascontiguousarray(b.T))[0]


@cache
def _multiplier() -> Program:
    graph = Graph({"a": (np.uint8, (None, None)), "b": (np.int8, (None, None))})  # the quick kernels want it unsigned
    return graph.compile(graph("MatMulInteger", "a", "b", np.uint8(128)))


def _count_supporters(partner: np.ndarray, mutual: np.ndarray) -> np.ndarray:
    """Local agreement needs no camera model, so it holds for fisheye lenses and deep scenes alike."""
    shift = (_POSITIONS[:, partner] - _POSITIONS[:, None]).reshape(2, -1, ROWS, COLUMNS)
    nowhere = np.int8(64)
    padding = ((0, 0), (0, 0), (_SUPPORT_RADIUS, _SUPPORT_RADIUS), (_SUPPORT_RADIUS, _SUPPORT_RADIUS))
    voters = np.pad(np.where(mutual.reshape(-1, ROWS, COLUMNS), shift, nowhere), padding, constant_values=nowhere)
    count = np.zeros(shift.shape[1:], np.int8)
    for row, column in np.ndindex(2 * _SUPPORT_RADIUS + 1, 2 * _SUPPORT_RADIUS + 1):
        if (row, column) != (_SUPPORT_RADIUS, _SUPPORT_RADIUS):
            count += (np.abs(voters[..., row : row + ROWS, column : column + COLUMNS] - shift) <= 1).all(0)
    return count.reshape(-1, PATCHES)
