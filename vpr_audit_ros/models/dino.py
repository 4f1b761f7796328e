"""DINOv2 patch features, and the correspondences between two images' patches."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
import transformers
from PIL import Image
from transformers import AutoModel

from vpr_audit_ros.models.cpu_kernels import quick_linear, use_quick_linear
from vpr_audit_ros.models.loading import checksum_of, choose_device, pretrained
from vpr_audit_ros.settings import Settings

ROWS, COLUMNS = 16, 21
PATCHES = ROWS * COLUMNS
SAME_VIEW = round(0.4 * PATCHES)
"""Coherent matches from which two images show one view, with no other evidence."""
IMAGENET_MEAN, IMAGENET_STD = torch.tensor([0.485, 0.456, 0.406]), torch.tensor([0.229, 0.224, 0.225])

_POSITIONS = np.stack(np.divmod(np.arange(PATCHES), COLUMNS)).astype(np.int8)
_REACH = 2
_SUPPORTERS = 2
_ALIKE = 0.7
"""The cosine from which two patches of one image show the same kind of thing."""


def imagenet_tensor(rgb: np.ndarray, size: tuple[int, int]) -> torch.Tensor:
    """A normalised batch of one, resized to (width, height)."""
    pixels = np.asarray(Image.fromarray(rgb).resize(size, Image.Resampling.BICUBIC), np.float32) / 255
    return ((torch.from_numpy(pixels) - IMAGENET_MEAN) / IMAGENET_STD).permute(2, 0, 1)[None]


class PatchModel:
    def __init__(self, settings: Settings) -> None:
        transformers.logging.disable_progress_bar()
        ways_out = "Connect to huggingface.co once, or set patch_model to a folder that holds the model."
        self._device = choose_device(settings.device)
        self._model = pretrained(AutoModel.from_pretrained, settings.patch_model, ways_out).eval().to(self._device)
        use_quick_linear(self._model)
        self.checksum = checksum_of(self._model)

    @torch.inference_mode()
    def extract(self, rgb: np.ndarray) -> np.ndarray:
        """One int8 row a patch. Only a row's direction matters, so each is scaled to fill the range."""
        pixels = imagenet_tensor(rgb, (COLUMNS * 14, ROWS * 14)).to(self._device)
        tokens = self._model(pixels).last_hidden_state[0, -PATCHES:]
        return (tokens * 127 / tokens.abs().amax(1, keepdim=True)).round().to(torch.int8).cpu().numpy()


def unit_rows(patches: np.ndarray) -> torch.Tensor:
    return torch.nn.functional.normalize(torch.from_numpy(patches.astype(np.float32)), dim=-1)


def distinctness(patches: np.ndarray) -> np.ndarray:
    """Each patch's share of the kind of thing that it shows: small in a wide sky, and 1 for a lone sign."""
    rows = unit_rows(patches)
    return 1 / (rows @ rows.T > _ALIKE).sum(1).numpy()


@dataclass(frozen=True, eq=False)
class PatchMatches:
    """One query against several references: a row a reference, a column a patch of the query."""

    similarity: np.ndarray
    """Of the reference's most similar patch."""
    coherent: np.ndarray
    """Whether that match is mutual, and nearby matches are displaced in the same way."""


def match_patches(query: np.ndarray, references: Sequence[np.ndarray]) -> PatchMatches:
    query_rows = unit_rows(query)
    similarity = np.empty((len(references), PATCHES), np.float16)
    partner = np.empty((len(references), PATCHES), np.intp)
    mutual = np.empty((len(references), PATCHES), bool)
    every_patch = np.arange(PATCHES)
    for row, reference in enumerate(references):
        table = quick_linear(query_rows, unit_rows(reference))
        partner[row] = table.numpy().argmax(1)
        best = table.numpy()[every_patch, partner[row]]
        similarity[row], mutual[row] = best, best >= table.amax(0).numpy()[partner[row]]
    return PatchMatches(similarity, mutual & (_count_supporters(partner, mutual) >= _SUPPORTERS))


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
