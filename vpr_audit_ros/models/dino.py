"""DINOv2's features of an image, a row a patch."""

import json
from collections.abc import Callable
from typing import NamedTuple
from weakref import WeakValueDictionary

import numpy as np
from PIL import Image
from safetensors import SafetensorError
from safetensors.numpy import load_file

from vpr_audit_ros.models import dino_onnx
from vpr_audit_ros.models.devices import choose_device
from vpr_audit_ros.models.loading import checksum_of, model_file, pretrained
from vpr_audit_ros.settings import Settings
from vpr_audit_ros.types import COLUMNS, ROWS

LENGTH = 400
"""The L2 norm to which a patch's descriptor is scaled before it is rounded to int8."""
IMAGENET_MEAN, IMAGENET_STD = np.array([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]], np.float32)
_WAYS_OUT = "Connect to huggingface.co once, or set patch_model to a folder that holds the model."

Network = Callable[[np.ndarray], list[np.ndarray]]
"""From normalised pixels to the last layer's tokens and the last two layers' value projections."""


class Seen(NamedTuple):
    tokens: np.ndarray
    """The last layer, which says what kind of scene this is. Each row is scaled to fill int8's range."""
    patches: np.ndarray
    """For matching: the value projections of the last two layers, which change less with the light and the season."""


def imagenet_pixels(rgb: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """Normalised, and resized to (width, height)."""
    pixels = np.asarray(Image.fromarray(rgb).resize(size, Image.Resampling.BICUBIC), np.float32)
    mean, std = (np.tile(each, size[0]) for each in (IMAGENET_MEAN, IMAGENET_STD))  # NumPy is slow on rows of three
    return ((pixels.reshape(size[1], -1) / 255 - mean) / std).reshape(pixels.shape)


def unit_rows(rows: np.ndarray) -> np.ndarray:
    return rows / np.sqrt(np.einsum("...i,...i", rows, rows))[..., None].clip(1e-12)


class PatchModel:
    def __init__(self, network: Network, checksum: str) -> None:
        self._network, self.checksum = network, checksum

    def extract(self, rgb: np.ndarray) -> Seen:
        tokens, earlier, later = self._network(imagenet_pixels(rgb, (COLUMNS * 14, ROWS * 14)))
        values = unit_rows(unit_rows(earlier) + unit_rows(later))
        patches = unit_rows(values - values.mean(0))  # what all patches share is mostly the light and the camera
        return Seen(_as_int8(tokens * (127 / np.abs(tokens).max(1, keepdims=True))), _as_int8(patches * LENGTH))


_loaded: WeakValueDictionary[tuple[str, str], PatchModel] = WeakValueDictionary()


def load_patch_model(settings: Settings) -> PatchModel:
    """Stages in one process share a copy."""
    name, device = key = settings.patch_model, choose_device(settings.device).name
    return _loaded.get(key) or _loaded.setdefault(key, (device == "cpu" and in_8_bits(name)) or in_float(name, device))


def in_8_bits(name: str) -> PatchModel | None:
    """None for a model that only transformers can read."""
    files = [pretrained(model_file, name, _WAYS_OUT, file=file) for file in ("config.json", "model.safetensors")]
    if not all(files):
        return None
    try:
        config = json.loads(files[0].read_bytes())
        weights = {key: array.astype(np.float32, copy=False) for key, array in load_file(files[1]).items()}
    except (ValueError, TypeError, SafetensorError):  # bfloat16, or damage that transformers will name
        return None
    if not dino_onnx.can_run(config, weights):
        return None
    return PatchModel(dino_onnx.OnnxDino(config, weights), checksum_of(weights.values()))


def in_float(name: str, device: str) -> PatchModel:
    from vpr_audit_ros.models.dino_torch import TorchDino  # late, as torch takes seconds and half a gigabyte

    network = TorchDino(name, device, _WAYS_OUT)
    return PatchModel(network, network.checksum)


def _as_int8(rows: np.ndarray) -> np.ndarray:
    return np.rint(rows).clip(-127, 127).astype(np.int8)
