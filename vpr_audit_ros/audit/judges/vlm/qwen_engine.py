"""Qwen2.5-VL, Qwen3-VL and Qwen3.5 with nothing computed twice.

A prompt is three segments: the instructions, the query and the reference. The first is run once, the second
once a query, and an image's vision features once while they stay in the cache. The host waits for a GPU only to read
the logits.
"""

import itertools
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np
import torch
from cachetools import LRUCache

from vpr_audit_ros.audit.judges.base import Pair
from vpr_audit_ros.audit.judges.prompt import ANSWER_START
from vpr_audit_ros.audit.judges.vlm.engine import Answer, Engine
from vpr_audit_ros.audit.judges.vlm.qwen_steps import upload
from vpr_audit_ros.audit.judges.vlm.qwen_text import Prefix, Segment, run_segments
from vpr_audit_ros.audit.judges.vlm.qwen_vision import Grid, Vision, VisionTower, WindowedTower
from vpr_audit_ros.images.codec import Picture
from vpr_audit_ros.models.cpu_kernels import widen_on_slow_cpus
from vpr_audit_ros.settings import Settings

_TOWERS = {"qwen2_5_vl": WindowedTower} | dict.fromkeys(
    ("qwen3_vl", "qwen3_vl_moe", "qwen3_5", "qwen3_5_moe"), VisionTower
)


def can_share_prefixes(model: Any) -> bool:
    if model.config.model_type not in _TOWERS or getattr(model.model.language_model, "has_sliding_layers", False):
        return False
    return len({parameter.device for parameter in model.model.visual.parameters()}) == 1


class _Positions(NamedTuple):
    query: torch.Tensor
    reference: torch.Tensor
    reply: int


class QwenEngine(Engine):
    @torch.inference_mode()
    def __init__(self, model: Any, processor: Any, instructions: str, settings: Settings) -> None:
        super().__init__(model, processor, instructions, settings)
        self._pad = model.config.image_token_id
        ids = processor.tokenizer.encode(self.prompt + ANSWER_START, add_special_tokens=False)
        self._head, self._middle, self._tail = (
            list(group) for is_image, group in itertools.groupby(ids, lambda token: token == self._pad) if not is_image
        )
        self._after_query, self._after_reference = self._embed(self._middle), self._embed(self._tail)
        self.vision_cache: LRUCache[str, Vision] = LRUCache(
            settings.vision_cache_mb * 2**20, getsizeof=lambda vision: vision.features.nbytes
        )
        self._queries: LRUCache[str, Prefix] = LRUCache(4)
        self._tower = _TOWERS[model.config.model_type](model.model.visual, processor.image_processor)
        self._positions = lru_cache(64)(self._find_positions)
        head = self._text(Prefix(), self._head, 0)
        with widen_on_slow_cpus(model):
            run_segments(model.model.language_model, [head])
        self._instructions = head.after

    @torch.inference_mode()
    def answer(self, pairs: Sequence[Pair]) -> list[Answer]:
        with widen_on_slow_cpus(self.model):
            visions = self.see([image for pair in pairs for image in (pair.query, pair.reference)])
            digests = [pair.query.digest for pair in pairs]
            prefixes = {digest: self._queries[digest] for digest in digests if digest in self._queries}
            queries, references, continuations = [], [], []
            for digest, pair in zip(digests, pairs, strict=True):
                query, reference = visions[digest], visions[pair.reference.digest]
                positions = self._positions(query.grid, reference.grid)
                if digest not in prefixes:
                    queries.append(_image_segment(self._instructions, query, self._after_query, positions.query))
                    prefixes[digest] = queries[-1].after
                references.append(
                    _image_segment(prefixes[digest], reference, self._after_reference, positions.reference)
                )
                continuations.append(partial(self._continue, references[-1].after, positions.reply))
            hidden = run_segments(self.model.model.language_model, queries + references)
        logits = self.model.lm_head(hidden[len(queries) :]).float().cpu()
        self._queries.update(prefixes)  # only now, as a pass that fails leaves them half run
        return [Answer(*each) for each in zip(logits, continuations, strict=True)]

    def release_memory(self) -> None:
        self.vision_cache.clear()
        self._queries.clear()
        super().release_memory()

    @torch.inference_mode()
    def see(self, images: Sequence[Picture]) -> dict[str, Vision]:
        visions = {
            image.digest: self.vision_cache[image.digest] for image in images if image.digest in self.vision_cache
        }
        new = {image.digest: image for image in images if image.digest not in visions}
        if new:
            with ThreadPoolExecutor() as threads:  # in parallel, as the GPU waits for this
                fitted = list(threads.map(lambda image: np.array(self.fitted(image)), new.values()))
            for digest, vision in zip(new, self._tower(fitted), strict=True):
                visions[digest] = vision
                if vision.features.nbytes <= self.vision_cache.maxsize:
                    self.vision_cache[digest] = vision
        return visions

    def _embed(self, ids: list[int]) -> torch.Tensor:
        table = self.model.get_input_embeddings()
        return table(upload(torch.tensor(ids), table.weight.device))

    def _text(self, before: Prefix, ids: list[int], start: int) -> Segment:
        return Segment(before, self._embed(ids), torch.arange(start, start + len(ids))[:, None].expand(-1, 3))

    def _find_positions(self, query: Grid, reference: Grid) -> _Positions:
        """Sliced from the whole prompt's, as an image's positions depend on all that comes before it."""
        grids = torch.tensor([query, reference])
        query_tokens, reference_tokens = (grids.prod(1) // self.model.model.visual.spatial_merge_unit).tolist()
        first = [self._pad] * query_tokens + self._middle
        ids = torch.tensor([self._head + first + [self._pad] * reference_tokens + self._tail])
        positions, _ = self.model.model.get_rope_index(
            ids, mm_token_type_ids=(ids == self._pad).int(), image_grid_thw=grids
        )
        rest = positions[:, 0, len(self._head) :].T
        return _Positions(rest[: len(first)], rest[len(first) :], int(rest.max()) + 1)

    def _continue(self, prefix: Prefix, position: int, ids: list[int]) -> Iterator[int]:
        while True:
            with torch.inference_mode():
                segment = self._text(prefix, ids, position)
                prefix, position = segment.after, position + len(ids)
                ids = [int(self.model.lm_head(run_segments(self.model.model.language_model, [segment])).argmax())]
            del segment  # frees the previous step's copy of the KV cache
            yield ids[0]


def _image_segment(before: Prefix, image: Vision, text: torch.Tensor, positions: torch.Tensor) -> Segment:
    first, *deeper = image.features.to(text.device, non_blocking=True)
    return Segment(before, torch.cat([first, text]), positions, deeper)
