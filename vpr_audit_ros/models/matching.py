"""Which patches of a query are found again in other images."""

from collections.abc import Sequence

import numpy as np

from vpr_audit_ros.models.cpu_kernels import int8_products
from vpr_audit_ros.models.dino import LENGTH
from vpr_audit_ros.types import COLUMNS, PATCHES, ROWS

_POSITIONS = np.stack(np.divmod(np.arange(PATCHES), COLUMNS)).astype(np.int8)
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
    partner = np.empty((len(references), PATCHES), np.intp)
    mutual = np.empty((len(references), PATCHES), bool)
    every_patch = np.arange(PATCHES)
    for row, reference in enumerate(references):
        table = int8_products(query, reference)
        partner[row] = table.argmax(1)
        mutual[row] = table[every_patch, partner[row]] >= table.max(0)[partner[row]]
    return np.where(mutual & (_count_supporters(partner, mutual) >= _SUPPORTERS), partner, -1)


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
