"""Poses in a local east-north-up frame, from geographic coordinates and a compass heading."""

import math
from collections.abc import Sequence

import numpy as np

_EQUATOR_RADIUS = 6378137
"""The WGS 84 ellipsoid's semi-major axis, in metres."""
_ECCENTRICITY_SQUARED = 6.69438e-3
"""Of the same ellipsoid."""


def compass_pose(position: Sequence[float] | np.ndarray, heading: float = 0) -> np.ndarray:
    """From a position in metres east, north and up, and a heading in degrees clockwise."""
    (east, north, up), cos, sin = position, math.cos(math.radians(heading)), math.sin(math.radians(heading))
    return np.array([[cos, sin, 0, east], [-sin, cos, 0, north], [0, 0, 1, up], [0, 0, 0, 1]])


def local_frame(degrees: np.ndarray) -> np.ndarray:
    """Metres east, north and up from the first of some rows of longitude and latitude, on the WGS 84 ellipsoid.

    A receiver's altitude is too noisy to use.
    """
    longitude, latitude = np.radians(degrees).T
    up = np.column_stack([np.cos(latitude) * np.cos(longitude), np.cos(latitude) * np.sin(longitude), np.sin(latitude)])
    radius = _EQUATOR_RADIUS / np.sqrt(1 - _ECCENTRICITY_SQUARED * up[:, 2:] ** 2)
    points = radius * up * (1, 1, 1 - _ECCENTRICITY_SQUARED)
    east = np.array([-np.sin(longitude[0]), np.cos(longitude[0]), 0])
    return (points - points[0]) @ np.column_stack([east, np.cross(up[0], east), up[0]])
