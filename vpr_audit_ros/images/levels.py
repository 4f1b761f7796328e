"""From samples of any type to 8 bits, with the contrast kept."""

import cv2
import numpy as np

_NARROW = 0.25
"""Of the sensor's range. Thermal cameras use far less."""
_STRUCTURE = 0.3
"""The share of the band that a scene keeps when it is blurred. The noise under a lens cap keeps less."""


def to_8_bits(samples: np.ndarray) -> np.ndarray:
    if samples.dtype == np.uint8:
        return samples
    values = np.nan_to_num(samples, posinf=0, neginf=0).clip(-(2.0**31), 2.0**31).astype(np.float32)
    if samples.dtype.kind == "f" and values.max() <= 1:
        values *= 255
    # Sensors fill 10, 12 or 14 of the 16 bits, so the range is that of the bits in use.
    top = 2 ** max(int(values.max()).bit_length(), 8)
    low, high = np.percentile(values[:: 1 + len(values) // 200], [0.5, 99.5])
    if low < 0 or (top > 256 and high - low < _NARROW * top and _is_a_scene(values, high - low)):
        values = (values - low) * (255 / max(high - low, 255))
    else:
        values *= 256 / top
    return values.clip(0, 255).astype(np.uint8)


def _is_a_scene(values: np.ndarray, band: float) -> bool:
    blurred = cv2.resize(values, (16, 12), interpolation=cv2.INTER_AREA)
    return bool(np.ptp(blurred) > _STRUCTURE * band)
