"""Which keyframes add nothing to the map, so that it does not grow lap by lap."""

from collections.abc import Collection

import numpy as np

from vpr_audit_ros.maps.store import KeyframeStore
from vpr_audit_ros.models.dino import LENGTH
from vpr_audit_ros.models.matching import int8_products, match_patches

_LEAST_MATCHED = 0.5
"""The share of a copy's patches that match the original's."""
_MOST_NEW = 0.03
"""The share that may be unlike all of the original's. Another light or crop gives less, and a new object more."""
_UNLIKE = 0.5
"""The cosine under which two patches are unlike."""


def find_copies(store: KeyframeStore, rows: Collection[int], gone: Collection[int] = ()) -> dict[int, int]:
    """Those of the rows that can be dropped, each with an original that stays. The rows in `gone` will not stay.

    Looks alone cannot say, as a corridor may have a twin. So closures must have joined the two.
    """
    copies: dict[int, int] = {}
    for row in sorted(filter(store.has_patches, rows)):
        visits = (each for each in store.places.earlier_visits(row) if each not in gone and each not in copies)
        original = next((each for each in visits if _shows_nothing_new(store.patches(row), store.patches(each))), None)
        if original is not None:
            copies[row] = original
    return copies


def _shows_nothing_new(patches: np.ndarray, original: np.ndarray) -> bool:
    is_new = int8_products(patches, original).max(1) < _UNLIKE * LENGTH**2
    return bool(is_new.mean() <= _MOST_NEW and match_patches(patches, [original]).mean() >= _LEAST_MATCHED)
