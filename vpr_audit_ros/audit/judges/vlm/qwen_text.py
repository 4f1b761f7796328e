"""Qwen2.5-VL's language model over a tree of prompts, in one pass and with no padding."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.nn.attention.bias import causal_lower_right
from torch.nn.functional import scaled_dot_product_attention

from vpr_audit_ros.audit.judges.vlm.qwen_steps import Rotation, normed, upload


@dataclass(frozen=True)
class Prefix:
    """The start of a prompt. Once it has been run it never changes, so any number of segments can follow it."""

    length: int = 0
    cache: list[torch.Tensor] = field(default_factory=list)
    """For each layer that has been run: indexed by token, head (keys, then values) and channel."""


class Segment:
    """Tokens that follow a prefix. `positions` is on the host, a row a token: time, height and width."""

    def __init__(self, before: Prefix, embeddings: torch.Tensor, positions: torch.Tensor) -> None:
        self.before, self.embeddings, self.positions = before, embeddings, positions
        self.after = Prefix(before.length + len(embeddings))


def run_segments(language_model: Any, segments: Sequence[Segment]) -> torch.Tensor:
    """Fills each segment's `after`, which a later one may follow, and gives each one's last hidden state."""
    hidden = torch.cat([segment.embeddings for segment in segments])
    lengths = [len(segment.embeddings) for segment in segments]
    positions = upload(torch.cat([segment.positions for segment in segments]), hidden.device)
    cos, sin = language_model.rotary_emb(hidden, positions.T[:, None])
    rotation = Rotation(cos[0], sin[0])
    masks = [_causal_mask(segment) for segment in segments]
    for depth, layer in enumerate(language_model.layers):
        attention, given = layer.self_attn, normed(layer.input_layernorm, hidden)
        queries, keys, values = (
            project(given).unflatten(1, (-1, attention.head_dim))
            for project in (attention.q_proj, attention.k_proj, attention.v_proj)
        )
        queries, entries = rotation(queries), torch.cat([rotation(keys), values], 1)
        parts = zip(segments, queries.split(lengths), entries.split(lengths), masks, strict=True)
        hidden += attention.o_proj(torch.cat([_attend(depth, *part) for part in parts]))
        hidden += layer.mlp(normed(layer.post_attention_layernorm, hidden))
    return language_model.norm(torch.stack([rows[-1] for rows in hidden.split(lengths)]))


def _causal_mask(segment: Segment) -> torch.Tensor:
    shape = len(segment.embeddings), segment.after.length
    if segment.embeddings.is_cuda:
        return causal_lower_right(*shape)  # flash attention takes this, but no table
    return segment.embeddings.new_ones(shape, dtype=torch.bool).tril(segment.before.length)


def _attend(
    depth: int, segment: Segment, queries: torch.Tensor, entries: torch.Tensor, mask: torch.Tensor
) -> torch.Tensor:
    cache = torch.cat([segment.before.cache[depth], entries]) if segment.before.length else entries
    segment.after.cache.append(cache)
    keys, values = cache.transpose(0, 1)[None].chunk(2, 1)
    attended = scaled_dot_product_attention(
        queries.transpose(0, 1)[None], keys, values, attn_mask=mask, enable_gqa=True
    )
    return attended[0].transpose(0, 1).flatten(1)
