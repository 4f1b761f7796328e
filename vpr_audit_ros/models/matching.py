"""Which patches of a query are found again in other images."""

from collections.abc import Sequence
from functools import cache

import numpy as np

from vpr_audit_ros.models.dino import LENGTH
from vpr_audit_ros.models.onnx_graphs import Graph, Program
from vpr_audit_ros.types import COLUMNS, PATCHES, ROWS

_POSITIONS = np.stack(np.divmod(np.arange(PATCHES), COLUMNS)).astype(np.int8)
_AT_ONCE = 12
"""References whose products still fit the CPU's cache."""
_REACH = 2
_SUPPORTERS = 3
_ALIKE = 0.6
"""The cosine from which two patches of one image show the same kind of thing."""


def distinctness(patches: np.ndarray) -> np.ndarray:
    """A weight for each patch, 1 on average: low in a wide sky or on the side of a bus, and high for a lone sign."""
    weights = (int8_products(patches, patches) > _ALIKE * LENGTH**2).sum(1).clip(1) ** -0.5
    return (weights / weights.mean()).astype(np.float32)


def match_patches(query: np.ndarray, references: Sequence[np.ndarray]) -> np.ndarray:
    """A row a reference, a column a patch of the query: is its match mutual, and displaced as nearby matches are?"""
    return partners_of(query, references) >= 0


def partners_of(query: np.ndarray, references: Sequence[np.ndarray]) -> np.ndarray:
    """For each such patch its match, and for the others -1."""
    partner = np.full((len(references), PATCHES), -1, np.int16)
    for start in range(0, len(references), _AT_ONCE):
        stacked = np.concatenate(references[start : start + _AT_ONCE])
        tables = int8_products(stacked, query).reshape(-1, PATCHES, PATCHES)  # by reference, its patch and the query's
        best = tables.argmax(2)
        is_mutual = np.take_along_axis(tables, best[..., None], 2)[..., 0] >= np.take_along_axis(tables.max(1), best, 1)
        reference, patch = np.nonzero(is_mutual)
        partner[start + reference, best[reference, patch]] = patch
    return np.where(_count_supporters(partner, partner >= 0) >= _SUPPORTERS, partner, -1)


def int8_products(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Of each row of `a` with each of `b`."""
    return _multiplier()(a=a.view(np.uint8) ^ np.uint8(128), b=np.ascontiguousarray(b.T))[0]


@cache
def _multiplier() -> Program:
    graph = Graph({"a": (np.uint8, (None, None)), "b": (np.int8, (None, None))})  # the quick kernels want it unsigned
    return graph.compile(graph("MatMulInteger", "a", "b", np.uint8(128)))


def _count_supporters(partner: np.ndarray, mutual: np.ndarray) -> np.ndarray:
    """Local agreement needs no camera model, so it holds for fisheye lenses and deep scenes alike."""
    shift = (_POSITIONS[:, partner] - _POSITIONS[:, None]).reshape(2, -1, ROWS, COLUMNS)
    nowhere = np.int8(64)
    padding = ((0, 0), (0, 0), (_REACH, _REACH), (_REACH, _REACH))
    voters = np.pad(np.where(mutual.reshape(-1, ROWS, COLUMNS), shift, nowhere), padding, constant_values=nowhere)
    count = np.zeros(shift.shape[1:], np.int8)
    for row, column in np.ndindex(2 * _REACH + 1, 2 * _REACH + 1):
        if (row, column) != (_REACH, _REACH):
            count += (np.abs(voters[..., row : row + ROWS, column : column + COLUMNS] - shift) <= 1).all(0)
    return count.reshape(-1, PATCHES)
