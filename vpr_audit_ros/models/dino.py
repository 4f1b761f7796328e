"""DINOv2's features of an image, a row a patch."""

from functools import partial
from typing import NamedTuple
from weakref import WeakValueDictionary

import numpy as np
import torch
import transformers
from PIL import Image
from torch.nn.functional import linear, normalize, pixel_unshuffle
from transformers import AutoModel

from vpr_audit_ros.models.cpu_kernels import use_quick_linear
from vpr_audit_ros.models.loading import checksum_of, choose_device, pretrained
from vpr_audit_ros.settings import Settings
from vpr_audit_ros.types import COLUMNS, PATCHES, ROWS

LENGTH = 400
"""Of a patch's row, before it is rounded to int8."""
IMAGENET_MEAN, IMAGENET_STD = torch.tensor([0.485, 0.456, 0.406]), torch.tensor([0.229, 0.224, 0.225])


class Seen(NamedTuple):
    tokens: np.ndarray
    """The last layer, which says what kind of scene this is. Each row is scaled to fill int8's range."""
    patches: np.ndarray
    """For matching: the value projections of the last two layers, which change less with the light and the season."""


def imagenet_tensor(rgb: np.ndarray, size: tuple[int, int]) -> torch.Tensor:
    """A normalised batch of one, resized to (width, height)."""
    pixels = np.asarray(Image.fromarray(rgb).resize(size, Image.Resampling.BICUBIC), np.float32) / 255
    return ((torch.from_numpy(pixels) - IMAGENET_MEAN) / IMAGENET_STD).permute(2, 0, 1)[None]


def project_patches(convolution: torch.nn.Conv2d, pixels: torch.Tensor) -> torch.Tensor:
    """As a matrix product. torch lets cuDNN round a convolution's inputs to TF32, and features would then differ from
    a CPU's. The switch for that belongs to the whole process, which may be the user's."""
    patches = pixel_unshuffle(pixels, convolution.stride[0]).permute(0, 2, 3, 1)
    return linear(patches, convolution.weight.flatten(1), convolution.bias).permute(0, 3, 1, 2)


class PatchModel:
    def __init__(self, settings: Settings) -> None:
        transformers.logging.disable_progress_bar()
        ways_out = "Connect to huggingface.co once, or set patch_model to a folder that holds the model."
        self._device = choose_device(settings.device)
        self._model = pretrained(AutoModel.from_pretrained, settings.patch_model, ways_out).eval().to(self._device)
        use_quick_linear(self._model)
        if self._device.type == "cuda":
            projection = self._model.embeddings.patch_embeddings.projection
            projection.forward = partial(project_patches, projection)
        self.checksum = checksum_of(self._model)

    @torch.inference_mode()
    def extract(self, rgb: np.ndarray) -> Seen:
        pixels = imagenet_tensor(rgb, (COLUMNS * 14, ROWS * 14)).to(self._device)
        output = self._model(pixels, output_hidden_states=True)
        tokens = output.last_hidden_state[0, -PATCHES:]
        last_two = zip(self._model.encoder.layer[-2:], output.hidden_states[-3:-1], strict=True)
        values = normalize(torch.stack([_values(layer, given[0, -PATCHES:]) for layer, given in last_two]).sum(0))
        patches = normalize(values - values.mean(0))  # what all patches share is mostly the light and the camera
        return Seen(_as_int8(tokens * 127 / tokens.abs().amax(1, keepdim=True)), _as_int8(patches * LENGTH))


_loaded: WeakValueDictionary[tuple[str, str], PatchModel] = WeakValueDictionary()


def load_patch_model(settings: Settings) -> PatchModel:
    """Stages in one process share a copy."""
    key = settings.patch_model, settings.device
    return _loaded.get(key) or _loaded.setdefault(key, PatchModel(settings))


def _values(layer: torch.nn.Module, given: torch.Tensor) -> torch.Tensor:
    # Releases of transformers differ in the projection's name.
    project = next(part for name, part in layer.named_modules() if name.endswith((".value", ".v_proj")))
    return normalize(project(layer.get_submodule("norm1")(given)))


def _as_int8(rows: torch.Tensor) -> np.ndarray:
    return rows.round().clamp(-127, 127).to(torch.int8).cpu().numpy()
