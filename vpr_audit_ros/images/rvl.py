"""Depth in RVL (Wilson, "Fast Lossless Depth Image Compression", 2017), as compressedDepth carries it."""

import struct

import numpy as np

from vpr_audit_ros.errors import ImageError
from vpr_audit_ros.images.raw import check_size


def decode_rvl(data: bytes) -> np.ndarray:
    """The stream repeats: a count of empty pixels, a count of measured ones, and each of those less the one before."""
    try:
        width, height = struct.unpack_from("<II", data)
        check_size(width, height)
        numbers = _numbers(np.frombuffer(data, "<u4", (len(data) - 8) // 4, 8))
        runs, steps, place, pixels = [], [], 0, 0
        while pixels < width * height:
            empty, measured = int(numbers[place]), int(numbers[place + 1])
            runs += [empty, measured]
            steps.append(numbers[place + 2 : place + 2 + measured])
            place, pixels = place + 2 + measured, pixels + empty + measured
        if pixels != width * height:
            raise ValueError
        zigzag, depth = np.concatenate(steps), np.zeros(pixels, np.uint16)
        depth[np.repeat(np.arange(len(runs)) % 2 == 1, runs)] = np.cumsum((zigzag >> 1) ^ -(zigzag & 1))
    except (struct.error, IndexError, ValueError):
        raise ImageError("the RVL depth image is damaged or cut short") from None
    return depth.reshape(height, width)


def _numbers(words: np.ndarray) -> np.ndarray:
    """Each is in groups of three bits, the lowest first. A fourth bit says that another group follows."""
    nibbles = (words[:, None] >> np.arange(28, -1, -4, dtype=np.uint32)).ravel() & 15
    starts = np.flatnonzero(np.concatenate([[True], nibbles[:-1] < 8]))
    places = np.arange(len(nibbles)) - np.repeat(starts, np.diff(starts, append=len(nibbles)))
    return np.add.reduceat((nibbles & 7).astype(np.int64) << 3 * places.clip(max=10), starts)
