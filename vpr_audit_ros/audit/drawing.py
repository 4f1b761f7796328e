"""A pair side by side, with its matches and its verdict: for `audit_image` and `pair --picture`."""

import colorsys
import math
import textwrap

import cv2
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from vpr_audit_ros.errors import ImageError
from vpr_audit_ros.images.codec import Picture, decode
from vpr_audit_ros.types import COLUMNS, ROWS, Outcome, PatchMatches, Verdict

MOST_LINES = 24
"""Every match gets a dot at both ends. More lines than this would hide the images."""
_IGNORED_GREY = 128
"""The grey level to which ignored patches fade."""
_HATCH_COLOUR = (208, 208, 208)
"""Of the diagonal line across each, which tells it from a grey floor."""
_WIDTH, _HEIGHT = 560, 420
"""Of each image's panel, in pixels."""
_GAP = 8
"""Between the panels and round the text, in pixels."""
_FONT_SIZE = 16
"""In pixels."""
_LINE_HEIGHT = 22
"""In pixels."""
_TEXT_LINES = 4
"""In the banner: one for the verdict, and the rest for the reasoning."""
_LINE_LENGTH = 130
"""In characters."""
_BANNER_COLOURS = {Outcome.ACCEPT: (20, 110, 50), Outcome.REJECT: (160, 30, 30)}


def hue_of(patch: int) -> int:
    """In degrees. Both ends of a match take that of the query's patch, so that the eye can pair them."""
    return round(300 * (patch % COLUMNS) / (COLUMNS - 1))


def draw_verdict(query: Picture, reference: Picture, verdict: Verdict) -> np.ndarray:
    """As RGB, always of one size."""
    canvas = np.full((_HEIGHT + _TEXT_LINES * _LINE_HEIGHT + _GAP, 2 * _WIDTH + _GAP, 3), 24, np.uint8)
    boxes = [_paste(canvas, image, left) for image, left in ((query, 0), (reference, _WIDTH + _GAP))]
    if verdict.evidence and (matches := verdict.evidence.patches):
        _grey_out(canvas, boxes[0], matches.ignored_in_query)
        _grey_out(canvas, boxes[1], matches.ignored_in_reference)
        _draw_matches(canvas, boxes, matches)
    canvas[_HEIGHT:] = _BANNER_COLOURS.get(verdict.outcome, (80, 80, 80))
    return _with_text(canvas, verdict)


def _paste(canvas: np.ndarray, image: Picture, left: int) -> np.ndarray:
    """Gives the image's top left corner and its size, each as x and y."""
    try:
        rgb = decode(image)
    except ImageError:  # the reasoning says what is wrong with it
        return np.array([(left, 0), (_WIDTH, _HEIGHT)])
    size = np.array(rgb.shape[1::-1])
    width, height = np.rint(size * min((_WIDTH, _HEIGHT) / size)).clip(1).astype(int).tolist()
    x, y = left + (_WIDTH - width) // 2, (_HEIGHT - height) // 2
    canvas[y : y + height, x : x + width] = Image.fromarray(rgb).resize((width, height), Image.Resampling.BILINEAR)
    return np.array([(x, y), (width, height)])


def _points(box: np.ndarray, patches: np.ndarray, within: float = 0.5) -> list[list[int]]:
    cells = np.stack([patches % COLUMNS, patches // COLUMNS], 1) + within
    return np.rint(box[0] + cells * box[1] / (COLUMNS, ROWS)).astype(int).tolist()


def _grey_out(canvas: np.ndarray, box: np.ndarray, patches: np.ndarray) -> None:
    for (left, top), (right, bottom) in zip(_points(box, patches, 0), _points(box, patches, 1), strict=True):
        part = canvas[top:bottom, left:right]
        part[:] = 0.2 * part.mean(2, keepdims=True) + 0.8 * _IGNORED_GREY
        cv2.line(canvas, (left, bottom - 1), (right - 1, top), _HATCH_COLOUR, 1, cv2.LINE_AA)


def _draw_matches(canvas: np.ndarray, boxes: list[np.ndarray], matches: PatchMatches) -> None:
    ends = list(zip(_points(boxes[0], matches.query), _points(boxes[1], matches.reference), strict=True))
    colours = [[255 * each for each in colorsys.hsv_to_rgb(hue_of(int(patch)) / 360, 1, 1)] for patch in matches.query]
    for index in range(0, len(ends), math.ceil(len(ends) / MOST_LINES) or 1):
        cv2.line(canvas, *ends[index], colours[index], 1, cv2.LINE_AA)
    for pair, colour in zip(ends, colours, strict=True):
        for end in pair:
            cv2.circle(canvas, end, 5, (0, 0, 0), -1, cv2.LINE_AA)
            cv2.circle(canvas, end, 4, colour, -1, cv2.LINE_AA)


def _with_text(canvas: np.ndarray, verdict: Verdict) -> np.ndarray:
    confidence = "" if math.isnan(verdict.confidence) else f", confidence {verdict.confidence:.3f}"
    lines = [f"{verdict.outcome.name}{confidence}. Judge: {verdict.judge}. The query is on the left."]
    lines += textwrap.wrap(verdict.reasoning, _LINE_LENGTH, max_lines=_TEXT_LINES - 1)
    image, font = Image.fromarray(canvas), ImageFont.load_default(_FONT_SIZE)
    for number, line in enumerate(lines):
        ImageDraw.Draw(image).text((_GAP, _HEIGHT + _GAP // 2 + number * _LINE_HEIGHT), line, "white", font)
    return np.asarray(image)
