"""Qwen2.5-VL with nothing computed twice.

A prompt is three segments: the instructions, the query and the reference. The first is run once, the second
once a query, and an image's vision features once while they stay in the cache.
"""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from cachetools import LRUCache
from torch.nn.utils.rnn import pad_sequence
from transformers import DynamicCache

from vpr_audit_ros.audit.judges.base import Pair
from vpr_audit_ros.audit.judges.prompt import ANSWER_START, fit_to_tokens
from vpr_audit_ros.audit.judges.vlm.engine import Answer, Engine
from vpr_audit_ros.images import Picture, decode
from vpr_audit_ros.models.cpu_kernels import widen_on_slow_cpus
from vpr_audit_ros.settings import Settings


@dataclass(frozen=True)
class _Vision:
    features: torch.Tensor
    grid: torch.Tensor


@dataclass(frozen=True)
class _Segment:
    embeddings: torch.Tensor
    positions: torch.Tensor
    """A row a token: time, height and width."""


@dataclass(frozen=True)
class _Prefix:
    """Tokens that have been run. Never changed, so any number of pairs can continue from it."""

    cache: torch.Tensor
    """Indexed by token, layer, key or value, head and channel."""
    next_position: int
    last_hidden: torch.Tensor


class QwenEngine(Engine):
    def __init__(self, model: Any, processor: Any, instructions: str, settings: Settings) -> None:
        super().__init__(model, processor, instructions, settings)
        self._pad = model.config.image_token_id
        ids = processor.tokenizer.encode(self.prompt + ANSWER_START, add_special_tokens=False)
        self._head, self._middle, self._tail = (
            list(group) for is_image, group in itertools.groupby(ids, lambda token: token == self._pad) if not is_image
        )
        self.vision_cache: LRUCache[str, _Vision] = LRUCache(
            settings.vision_cache_mb * 2**20, getsizeof=lambda vision: vision.features.nbytes
        )
        self._queries: LRUCache[str, _Prefix] = LRUCache(4)
        with torch.inference_mode(), widen_on_slow_cpus(model):
            (self._instructions,) = self._extend([], [self._text(self._head, 0)])

    @torch.inference_mode()
    def answer(self, pairs: Sequence[Pair]) -> list[Answer]:
        with widen_on_slow_cpus(self.model):
            visions = self.see([image for pair in pairs for image in (pair.query, pair.reference)])
            segments = [self._segments(visions[pair.query.digest], visions[pair.reference.digest]) for pair in pairs]
            digests = [pair.query.digest for pair in pairs]
            prefixes = {digest: self._queries[digest] for digest in digests if digest in self._queries}
            new = {
                digest: query for digest, (query, _) in zip(digests, segments, strict=True) if digest not in prefixes
            }
            if new:
                prefixes.update(
                    zip(new, self._extend([self._instructions] * len(new), list(new.values())), strict=True)
                )
                self._queries.update(prefixes)
            wholes = self._extend([prefixes[digest] for digest in digests], [reference for _, reference in segments])
        logits = self.model.lm_head(torch.stack([whole.last_hidden for whole in wholes])).float().cpu()
        return [Answer(row, partial(self._continue, whole)) for row, whole in zip(logits, wholes, strict=True)]

    def release_memory(self) -> None:
        self.vision_cache.clear()
        self._queries.clear()
        super().release_memory()

    @torch.inference_mode()
    def see(self, images: Sequence[Picture]) -> dict[str, _Vision]:
        visions = {
            image.digest: self.vision_cache[image.digest] for image in images if image.digest in self.vision_cache
        }
        new = {image.digest: image for image in images if image.digest not in visions}
        if new:
            fitted = [fit_to_tokens(decode(image), self.settings.max_image_tokens) for image in new.values()]
            inputs = self.processor.image_processor(images=fitted, return_tensors="pt")
            grids, device = inputs["image_grid_thw"], self.model.device
            output = self.model.model.get_image_features(inputs["pixel_values"].to(device), grids.to(device))
            for digest, features, grid in zip(new, output.pooler_output, grids, strict=True):
                visions[digest] = _Vision(features.clone(), grid)  # a view would keep the whole batch alive
                if features.nbytes <= self.vision_cache.maxsize:
                    self.vision_cache[digest] = visions[digest]
        return visions

    def _embed(self, ids: list[int]) -> torch.Tensor:
        return self.model.get_input_embeddings()(torch.tensor(ids, device=self.model.device))

    def _text(self, ids: list[int], start: int) -> _Segment:
        return _Segment(self._embed(ids), torch.arange(start, start + len(ids))[:, None].expand(-1, 3))

    def _segments(self, query: _Vision, reference: _Vision) -> tuple[_Segment, _Segment]:
        """Positions are sliced from the whole prompt's. Left to itself, the model gets them wrong with no error."""
        first = [self._pad] * len(query.features) + self._middle
        ids = torch.tensor([self._head + first + [self._pad] * len(reference.features) + self._tail])
        positions, _ = self.model.model.get_rope_index(
            ids, mm_token_type_ids=(ids == self._pad).int(), image_grid_thw=torch.stack([query.grid, reference.grid])
        )
        rest = positions[:, 0, len(self._head) :].T
        return (
            _Segment(torch.cat([query.features, self._embed(self._middle)]), rest[: len(first)]),
            _Segment(torch.cat([reference.features, self._embed(self._tail)]), rest[len(first) :]),
        )

    def _extend(self, prefixes: Sequence[_Prefix], segments: Sequence[_Segment]) -> list[_Prefix]:
        """Run each segment after its prefix, all in one batch. Both are padded on the right and masked."""
        device, cache = self.model.device, DynamicCache()
        mask = pad_sequence([torch.ones(len(segment.embeddings), dtype=torch.bool) for segment in segments], True)
        if prefixes:
            past = pad_sequence([prefix.cache for prefix in prefixes], True).permute(2, 3, 0, 4, 1, 5)
            for layer, (keys, values) in enumerate(past):
                cache.update(keys, values, layer)
            past_mask = pad_sequence([torch.ones(len(prefix.cache), dtype=torch.bool) for prefix in prefixes], True)
            mask = torch.cat([past_mask, mask], 1)
        positions = pad_sequence([segment.positions for segment in segments], True).permute(2, 0, 1).to(device)
        embeddings = pad_sequence([segment.embeddings for segment in segments], True)
        # Positional, as the name of the cache's argument differs between releases of transformers.
        hidden = self.model.model.language_model(None, mask.to(device), positions, cache, embeddings, use_cache=True)[0]
        grown = torch.stack([torch.stack([layer.keys, layer.values]) for layer in cache.layers]).permute(
            2, 4, 0, 1, 3, 5
        )
        return [
            _Prefix(
                grown[row, mask[row]],
                int(segment.positions.max()) + 1,
                hidden[row, len(segment.embeddings) - 1].clone(),
            )
            for row, segment in enumerate(segments)
        ]

    def _continue(self, prefix: _Prefix, ids: list[int]) -> Iterator[int]:
        while True:
            with torch.inference_mode():
                (prefix,) = self._extend([prefix], [self._text(ids, prefix.next_position)])
                ids = [int(self.model.lm_head(prefix.last_hidden).argmax())]
            yield ids[0]
