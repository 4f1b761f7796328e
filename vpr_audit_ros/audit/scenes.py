"""Simple drawn scenes that anyone can tell apart, for the self-test and for timing."""

import itertools
from collections.abc import Iterator

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from vpr_audit_ros.images.codec import Picture, encode_jpeg

SIZE = (448, 336)


def _canvas(top: str, bottom: str, horizon: int) -> tuple[Image.Image, ImageDraw.ImageDraw]:
    image = Image.new("RGB", SIZE, top)
    draw = ImageDraw.Draw(image)
    draw.rectangle((0, horizon, *SIZE), bottom)
    return image, draw


def street() -> Image.Image:
    image, draw = _canvas("skyblue", "dimgray", 250)
    for left, right, top, colour in ((15, 140, 90, "firebrick"), (150, 300, 120, "wheat"), (315, 430, 40, "slategray")):
        draw.rectangle((left, top, right, 250), colour, "black")
        for x, y in np.ndindex((right - left - 10) // 36, (200 - top) // 40):
            draw.rectangle(
                (left + 14 + 36 * x, top + 12 + 40 * y, left + 34 + 36 * x, top + 38 + 40 * y), "azure", "black"
            )
        draw.rectangle((left + 45, 208, left + 72, 250), "saddlebrown", "black")
    draw.polygon((145, 120, 225, 70, 305, 120), "darkred")
    draw.text((170, 168), "BAKERY 12", "navy", ImageFont.load_default(22))
    for x in range(10, 448, 70):
        draw.rectangle((x, 292, x + 40, 298), "white")
    return image


def room() -> Image.Image:
    image, draw = _canvas("khaki", "sienna", 240)
    draw.rectangle((30, 50, 150, 240), "maroon")
    for shelf, book in np.ndindex(4, 8):
        colour = ("teal", "orange", "ivory", "purple", "olive")[(3 * shelf + book * book) % 5]
        draw.rectangle((36 + 14 * book, 58 + 46 * shelf + 3 * (book % 3), 47 + 14 * book, 94 + 46 * shelf), colour)
    draw.rectangle((330, 70, 415, 240), "white", "black", 3)
    draw.text((345, 95), "LAB 7", "red", ImageFont.load_default(22))
    draw.ellipse((210, 45, 270, 105), "white", "black", 4)
    draw.line((240, 55, 240, 75, 258, 82), "black", 3)
    draw.rounded_rectangle((175, 175, 310, 255), 14, "darkgreen", "black")
    draw.ellipse((120, 270, 340, 325), "crimson", "gold", 6)
    return image


def mountains() -> Image.Image:
    image, draw = _canvas("lightpink", "steelblue", 215)
    draw.ellipse((345, 25, 400, 80), "gold")
    for x, top in ((70, 70), (200, 30), (330, 100)):
        draw.polygon((x - 125, 215, x, top, x + 125, 215), "seagreen", "black")
        draw.polygon((x - 26, top + 38, x, top, x + 26, top + 38), "white")
    draw.ellipse((-90, 265, 250, 420), "olivedrab")
    for x, y in ((35, 290), (90, 275), (150, 300)):
        draw.rectangle((x - 4, y, x + 4, y + 18), "saddlebrown")
        draw.polygon((x - 22, y, x, y - 75, x + 22, y), "darkgreen")
    draw.polygon((300, 275, 380, 275, 365, 292, 315, 292), "brown")
    draw.polygon((340, 272, 340, 222, 372, 272), "white")
    return image


def photograph(scene: Image.Image, crop: float = 0.0, gain: float = 1.0, seed: int = 0) -> Picture:
    """The scene with `crop` of each side cut away, brightened by `gain`, and with a sensor's noise."""
    width, height = SIZE
    view = scene.resize(SIZE, box=(crop * width, crop * height, (1 - crop) * width, (1 - crop) * height))
    noise = np.random.default_rng(seed).normal(0, 2, (height, width, 1))
    return encode_jpeg(np.clip(np.asarray(view) * 0.9 * gain + noise, 0, 255).astype(np.uint8))


def vga_images() -> Iterator[Picture]:
    """No two are the same, so none is found in a cache."""
    for seed, scene in enumerate(itertools.cycle([street(), room(), mountains()])):
        yield encode_jpeg(np.asarray(Image.fromarray(photograph(scene, seed=seed).rgb()).resize((640, 480))))
