"""Qwen's vision towers over several images at once."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.nn.functional import linear, scaled_dot_product_attention
from transformers.vision_utils import get_vision_position_ids, get_vision_window_index

from vpr_audit_ros.audit.judges.vlm.qwen_steps import Rotation, normed, upload

Grid = tuple[int, ...]
"""An image's patches along time, height and width."""


class Vision(NamedTuple):
    features: torch.Tensor
    """Indexed by level, token and channel. Only Qwen3-VL has more than one level."""
    grid: Grid


@dataclass(frozen=True)
class _Layout:
    """What depends on the images' sizes alone."""

    sizes: list[int]
    """Patches in each image."""
    rotation: Rotation
    windows: torch.Tensor
    """A row of patches for each window. Those at an image's edge are filled up with repeats."""
    real: torch.Tensor
    """False for those repeats."""
    slots: torch.Tensor
    """Where each patch is in the flattened windows."""


class VisionTower:
    """Qwen3's has no windows, so transformers' own pass is as quick as any."""

    def __init__(self, visual: Any, image_processor: Any) -> None:
        self._visual, self._processor = visual, image_processor
        self._patch_weight = visual.patch_embed.proj.weight
        self._device = self._patch_weight.device
        colours = torch.tensor([image_processor.image_mean, image_processor.image_std], device=self._device)
        self._mean, self._std = colours[..., None] * (1 / image_processor.rescale_factor)

    def __call__(self, images: Sequence[np.ndarray]) -> list[Vision]:
        patches, grids = self._patches(images)
        tokens = [math.prod(grid) // self._visual.spatial_merge_unit for grid in grids]
        levels = self._levels(patches, grids).split(tokens, 1)
        # A view would keep the whole batch alive.
        return [Vision(each.clone(), grid) for each, grid in zip(levels, grids, strict=True)]

    def _levels(self, patches: torch.Tensor, grids: tuple[Grid, ...]) -> torch.Tensor:
        output = self._visual(patches, grid_thw=upload(torch.tensor(grids), self._device), return_dict=True)
        return torch.stack([output.pooler_output, *getattr(output, "deepstack_features", ())])

    def _patches(self, images: Sequence[np.ndarray]) -> tuple[torch.Tensor, tuple[Grid, ...]]:
        """The images travel as bytes, an eighth of their patches' size, and are cut up on the device."""
        pixels = [upload(torch.from_numpy(rgb), self._device).permute(2, 0, 1) for rgb in images]
        as_they_are = {"do_resize": False, "do_rescale": False, "do_normalize": False}
        cut = self._processor(images=pixels, **as_they_are, input_data_format="channels_first", return_tensors="pt")
        patches = (cut["pixel_values"].unflatten(1, (3, -1)) - self._mean) / self._std
        return patches.flatten(1).to(self._patch_weight.dtype), tuple(map(tuple, cut["image_grid_thw"].tolist()))


class WindowedTower(VisionTower):
    """Qwen2.5-VL's, with all of a layer's windows in one attention call.

    Without flash attention, transformers loops over them in Python and asks the GPU for their sizes at every layer.
    """

    def __init__(self, visual: Any, image_processor: Any) -> None:
        super().__init__(visual, image_processor)
        self._layout = lru_cache(16)(self._lay_out)

    def _levels(self, patches: torch.Tensor, grids: tuple[Grid, ...]) -> torch.Tensor:
        layout = self._layout(grids)
        hidden = linear(patches, self._patch_weight.flatten(1))  # a convolution whose kernel is a whole patch
        for depth, block in enumerate(self._visual.blocks):
            attend = _within_images if depth in self._visual.fullatt_block_indexes else _within_windows
            heads = block.attn.qkv(normed(block.norm1, hidden)).view(len(hidden), 3 * block.attn.num_heads, -1)
            queries_and_keys = heads[:, : 2 * block.attn.num_heads]
            queries_and_keys.copy_(layout.rotation(queries_and_keys))
            hidden += block.attn.proj(attend(heads, layout))
            hidden += block.mlp(normed(block.norm2, hidden))
        return self._visual.merger(hidden)[None]

    def _lay_out(self, grids: tuple[Grid, ...]) -> _Layout:
        visual, table = self._visual, torch.tensor(grids)
        merged, bounds = get_vision_window_index(
            table, visual.spatial_merge_size, visual.window_size, visual.patch_size
        )
        order = torch.arange(len(merged) * visual.spatial_merge_unit).view(len(merged), -1)[merged].flatten()
        starts, ends = bounds[:-1, None], bounds[1:, None]
        places = starts + torch.arange(int((ends - starts).max()))
        real = places < ends
        slots = real.flatten().nonzero()[order.argsort(), 0]
        # Releases of transformers differ in the embedding's name.
        rotary = getattr(visual, "rotary_emb", None) or visual.rotary_pos_emb
        positions = upload(get_vision_position_ids(table, visual.spatial_merge_size), self._device)
        return _Layout(
            table.prod(1).tolist(),
            Rotation(*rotary(self._patch_weight, positions)),
            *(upload(each, self._device) for each in (order[places.minimum(ends - 1)], real[:, None, None], slots)),
        )


def _within_windows(heads: torch.Tensor, layout: _Layout) -> torch.Tensor:
    windows = heads.index_select(0, layout.windows.flatten()).unflatten(0, layout.windows.shape)
    return _attend(windows, layout.real).index_select(0, layout.slots)


def _within_images(heads: torch.Tensor, layout: _Layout) -> torch.Tensor:
    return torch.cat([_attend(image[None]) for image in heads.split(layout.sizes)])


def _attend(groups: torch.Tensor, mask: torch.Tensor | None = None) -> torch.Tensor:
    """From group, patch, head (queries, keys, then values) and channel, to a row a patch."""
    attended = scaled_dot_product_attention(*groups.transpose(1, 2).chunk(3, 1), attn_mask=mask)
    return attended.transpose(1, 2).flatten(2).flatten(0, 1)
