"""A seeded ring of corridors, and a ray caster that photographs it."""

import itertools
from dataclasses import dataclass

import cv2
import numpy as np

CORNERS = np.array([(0, 0), (12, 0), (12, 8), (24, 8), (24, 16), (0, 16), (0, 0)], float)
STYLES = (0, 1, 0, 1, 2, 3)
"""Corridors 0 and 2 are identical pixel for pixel. Corridors 1 and 3 differ only in their posters."""
WIDTH, HEIGHT, FOCAL = 320, 240, 220.0
CAMERA_HEIGHT = 1.1
_HALF_WIDTH, _CEILING = 1.3, 2.6
_PIXELS_A_METRE = 64
_MARGIN = 2.0
"""Metres by which a wall's texture starts before its corridor, to cover the corner."""


@dataclass(frozen=True, eq=False)
class _Wall:
    start: np.ndarray
    along: np.ndarray
    extent: tuple[float, float]
    texture: np.ndarray


def _colour(rng: np.random.Generator, low: int = 0, high: int = 255) -> list[int]:
    return rng.integers(low, high, 3).tolist()


def _poster(rng: np.random.Generator, height: int, width: int) -> np.ndarray:
    poster = np.full((height, width, 3), _colour(rng), np.uint8)
    for _ in range(9):
        points = (rng.random((3, 2)) * (width, height)).astype(np.int32)
        if rng.random() < 0.5:
            cv2.fillPoly(poster, [points], _colour(rng), cv2.LINE_AA)
        else:
            cv2.circle(poster, points[0].tolist(), int(rng.integers(4, 15)), _colour(rng), -1, cv2.LINE_AA)
    word = "".join(rng.choice(list("ABCEHKMRSTWX2457"), 3))
    cv2.putText(
        poster, word, (4, int(rng.integers(22, height))), cv2.FONT_HERSHEY_DUPLEX, 0.8, _colour(rng), 2, cv2.LINE_AA
    )
    return cv2.rectangle(poster, (0, 0), (width - 1, height - 1), (30, 30, 30), 3)


def _wall_texture(seed: int, corridor: int, side: int, length: float) -> np.ndarray:
    style = STYLES[corridor]
    paint, layout = np.random.default_rng([seed, style]), np.random.default_rng([seed, style, side + 2])
    own = np.random.default_rng([seed, style, side + 2, corridor if style else 0])
    height, width = int(_CEILING * _PIXELS_A_METRE), int((length + 2 * _MARGIN) * _PIXELS_A_METRE)
    wall = np.full((height, width, 3), _colour(paint, 150, 235), np.float32)
    wall[-int(paint.integers(12, 55)) :] = _colour(paint, 50, 170)
    stains = cv2.resize(layout.normal(0, 9, (height // 7, width // 7)), (width, height), interpolation=cv2.INTER_CUBIC)
    wall = np.clip(wall + stains[..., None], 0, 255).astype(np.uint8)
    left = 20
    while left < width - 90:
        wide, tall, top = (int(layout.integers(*limits)) for limits in ((55, 85), (50, 85), (15, 55)))
        if layout.random() < 0.25:
            cv2.rectangle(wall, (left, 35), (left + 58, height), _colour(layout, 30, 150), -1)
            wall[48:84, left + 10 : left + 48] = _poster(layout, 36, 38)
        else:  # the first metres show round the corner, so they are the same wherever the style is
            near_corner = left < (_MARGIN + 3) * _PIXELS_A_METRE
            wall[top : top + tall, left : left + wide] = _poster(layout if near_corner else own, tall, wide)
        left += wide + int(layout.integers(12, 45))
    return wall


class Building:
    def __init__(self, seed: int = 0) -> None:
        legs = np.diff(CORNERS, axis=0)
        self.lengths = np.linalg.norm(legs, axis=1)
        self.directions = legs / self.lengths[:, None]
        lefts = self.directions[:, ::-1] * (-1, 1)
        self._walls = []
        for corridor, side in itertools.product(range(len(legs)), (1, -1)):
            along, length = self.directions[corridor], self.lengths[corridor]
            before, after = (side * _HALF_WIDTH * lefts[(corridor + k) % len(legs)] @ along for k in (-1, 1))
            start = CORNERS[corridor] + side * _HALF_WIDTH * lefts[corridor]
            self._walls.append(
                _Wall(start, along, (before, length + after), _wall_texture(seed, corridor, side, length))
            )

    def corridor_at(self, position: np.ndarray) -> int:
        offsets = position[:2] - CORNERS[:-1]
        along = np.clip((offsets * self.directions).sum(1), 0, self.lengths)
        return int(np.linalg.norm(offsets - along[:, None] * self.directions, axis=1).argmin())

    def photograph(self, x: float, y: float, heading: float, evening: bool = False) -> tuple[np.ndarray, np.ndarray]:
        """RGB and depth in metres, from a level camera."""
        scale = 2  # rendered large and averaged, against aliasing
        right, down = (((np.arange(size * scale) + 0.5) / scale - size / 2) / FOCAL for size in (WIDTH, HEIGHT))
        cos, sin = np.cos(heading), np.sin(heading)
        rays = np.stack([cos + right * sin, sin - right * cos], 1)
        wall_depth, wall_along, wall_index = self._cast(np.array([x, y]), rays)

        flat_depth = np.where(down > 0, CAMERA_HEIGHT, CAMERA_HEIGHT - _CEILING) / down
        depth = np.minimum(flat_depth[:, None], wall_depth)
        east, north = (np.round(origin + flat_depth[:, None] * rays[:, axis], 6) for axis, origin in enumerate((x, y)))
        tiles = 110 + 22 * ((np.floor(east) + np.floor(north)) % 2)
        ceiling = np.where(((east + 0.3) % 4 < 0.6) & ((north + 0.3) % 4 < 0.6), 255, 195)
        rgb = np.repeat(np.where(down[:, None] > 0, tiles, ceiling)[..., None], 3, 2).astype(np.float32)
        for index in np.unique(wall_index):
            columns = np.flatnonzero(wall_index == index)
            rows = (_CEILING - CAMERA_HEIGHT + down[:, None] * wall_depth[columns]) * _PIXELS_A_METRE
            across = np.broadcast_to((wall_along[columns] + _MARGIN) * _PIXELS_A_METRE, rows.shape)
            texture = self._walls[index].texture
            painted = cv2.remap(
                texture, across.astype("f"), rows.astype("f"), cv2.INTER_LINEAR, None, cv2.BORDER_REPLICATE
            )
            rgb[:, columns] = np.where(
                (flat_depth[:, None] >= wall_depth[columns])[..., None], painted, rgb[:, columns]
            )
        light = (0.85, 0.7, 0.55) if evening else (1.0, 1.0, 1.0)
        rgb *= (1 / (1 + (0.07 if evening else 0.03) * depth))[..., None] * light
        colour, metres = (cv2.resize(image, (WIDTH, HEIGHT), interpolation=cv2.INTER_AREA) for image in (rgb, depth))
        return colour.round().astype(np.uint8), metres

    def _cast(self, origin: np.ndarray, rays: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For each ray: the depth of the nearest wall, the place along it, and which it is."""
        depths, alongs = [], []
        for wall in self._walls:
            normal, offset = wall.along[::-1] * (-1, 1), np.round(origin - wall.start, 9)
            depth = -(offset @ normal) / (rays @ normal + 1e-12)
            along = offset @ wall.along + depth * (rays @ wall.along)
            hit = (depth > 0) & (wall.extent[0] - 1e-6 <= along) & (along <= wall.extent[1] + 1e-6)
            depths.append(np.where(hit, depth, np.inf))
            alongs.append(along)
        nearest, every = np.argmin(depths, 0), np.arange(len(rays))
        return np.array(depths)[nearest, every], np.array(alongs)[nearest, every], nearest
