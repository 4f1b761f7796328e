"""The language model of Qwen2.5-VL, Qwen3-VL or Qwen3.5 over a tree of prompts, in one pass and with no padding."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache
from importlib import import_module
from typing import Any

import torch
from torch.nn.attention.bias import causal_lower_right
from torch.nn.functional import conv1d, scaled_dot_product_attention, silu, softplus

from vpr_audit_ros.audit.judges.vlm.qwen_steps import Rotation, normed, upload


@dataclass(frozen=True)
class Prefix:
    """The start of a prompt. Once it has been run it never changes, so any number of segments can follow it."""

    length: int = 0
    cache: list[Any] = field(default_factory=list)
    """What each layer that has been run remembers. For attention, that is indexed by token, head (keys, then values)
    and channel. A recurrent layer keeps its last inputs and its state."""


class Segment:
    """Tokens that follow a prefix. `positions` is on the host, a row a token: time, height and width.

    `deeper` is for Qwen3-VL, which adds more of an image's features after each of its first layers. The image is the
    start of the segment.
    """

    def __init__(
        self, before: Prefix, embeddings: torch.Tensor, positions: torch.Tensor, deeper: Sequence[torch.Tensor] = ()
    ) -> None:
        self.before, self.embeddings, self.positions, self.deeper = before, embeddings, positions, deeper
        self.after = Prefix(before.length + len(embeddings))


def run_segments(language_model: Any, segments: Sequence[Segment]) -> torch.Tensor:
    """Returns each segment's last hidden state, and fills its `after`, which a later segment may have as its prefix."""
    hidden = torch.cat([segment.embeddings for segment in segments])
    lengths = [len(segment.embeddings) for segment in segments]
    positions = upload(torch.cat([segment.positions for segment in segments]), hidden.device)
    angles = language_model.rotary_emb(hidden, positions.T[:, None])

    @cache
    def tables_on(device: torch.device) -> tuple[Rotation, list[torch.Tensor]]:
        rotation = Rotation(*(each[0].to(device, non_blocking=True) for each in angles))
        return rotation, [_causal_mask(segment, device) for segment in segments]

    for depth, layer in enumerate(language_model.layers):
        hidden = _beside(layer.input_layernorm, hidden)
        given = normed(layer.input_layernorm, hidden)
        if hasattr(layer, "linear_attn"):
            hidden += _recur(layer.linear_attn, depth, given, segments)
        else:
            hidden += _attend(layer.self_attn, depth, given, segments, *tables_on(hidden.device))
        hidden += layer.mlp(normed(layer.post_attention_layernorm, hidden)[None])[0]
        for segment, rows in zip(segments, hidden.split(lengths), strict=True):
            for features in segment.deeper[depth : depth + 1]:
                rows[: len(features)] += features.to(rows.device, non_blocking=True)
    last = torch.stack([rows[-1] for rows in hidden.split(lengths)])
    return language_model.norm(_beside(language_model.norm, last))


def _beside(norm: Any, hidden: torch.Tensor) -> torch.Tensor:
    """Move `hidden` to the norm's device, as a large model's layers lie on several GPUs."""
    return hidden.to(norm.weight.device, non_blocking=True)


def _causal_mask(segment: Segment, device: torch.device) -> torch.Tensor:
    shape = len(segment.embeddings), segment.after.length
    if device.type == "cuda":
        return causal_lower_right(*shape)  # flash attention takes this, but not a dense mask
    return torch.ones(shape, dtype=torch.bool, device=device).tril(segment.before.length)


def _attend(
    attention: Any,
    depth: int,
    given: torch.Tensor,
    segments: Sequence[Segment],
    rotation: Rotation,
    masks: Sequence[torch.Tensor],
) -> torch.Tensor:
    size, lengths = attention.head_dim, [len(segment.embeddings) for segment in segments]
    keys, values = (project(given).unflatten(1, (-1, size)) for project in (attention.k_proj, attention.v_proj))
    # In Qwen3.5, each head's query is followed by a gate.
    queries, *gate = attention.q_proj(given).unflatten(1, (attention.config.num_attention_heads, -1)).split(size, -1)
    if hasattr(attention, "q_norm"):
        queries, keys = normed(attention.q_norm, queries), normed(attention.k_norm, keys)
    entries, results = torch.cat([rotation(keys), values], 1), []
    for segment, own, new, mask in zip(
        segments, rotation(queries).split(lengths), entries.split(lengths), masks, strict=True
    ):
        known = torch.cat([segment.before.cache[depth], new]) if segment.before.length else new
        segment.after.cache.append(known)
        heads = own.transpose(0, 1)[None], *known.transpose(0, 1)[None].chunk(2, 1)
        results.append(scaled_dot_product_attention(*heads, attn_mask=mask, enable_gqa=True)[0].transpose(0, 1))
    attended = torch.cat(results)
    return attention.o_proj((attended * gate[0].sigmoid() if gate else attended).flatten(1))


def _recur(net: Any, depth: int, given: torch.Tensor, segments: Sequence[Segment]) -> torch.Tensor:
    """Qwen3.5's gated delta layer. transformers' own changes its cache in place, so nothing could share that."""
    delta_rule = import_module(type(net).__module__).torch_chunk_gated_delta_rule
    decay = -net.A_log.float().exp() * softplus(net.in_proj_a(given).float() + net.dt_bias)
    lengths, kernel, results = [len(segment.embeddings) for segment in segments], net.conv1d.weight, []
    parts = (each.split(lengths) for each in (net.in_proj_qkv(given), decay, net.in_proj_b(given).sigmoid()))
    for segment, mixed, own_decay, strength in zip(segments, *parts, strict=True):
        nothing = mixed.new_zeros(kernel.shape[-1] - 1, len(kernel)), None
        earlier, state = segment.before.cache[depth] if segment.before.length else nothing
        inputs = torch.cat([earlier, mixed])
        smoothed = silu(conv1d(inputs.T, kernel, groups=len(kernel))).T[None]
        queries, keys, values = smoothed.split([net.key_dim, net.key_dim, net.value_dim], -1)
        queries, keys = (
            each.unflatten(-1, (net.num_k_heads, -1)).repeat_interleave(net.num_v_heads // net.num_k_heads, 2)
            for each in (queries, keys)
        )
        heads = queries, keys, values.unflatten(-1, (net.num_v_heads, -1))
        options = {"initial_state": state, "output_final_state": True, "use_qk_l2norm_in_kernel": True}
        result, state = delta_rule(*heads, g=own_decay[None], beta=strength[None], **options)
        segment.after.cache.append((inputs[-len(earlier) :].clone(), state))
        results.append(result.reshape(-1, net.head_v_dim))
    gated = net.norm(torch.cat(results), net.in_proj_z(given).reshape(-1, net.head_v_dim))
    return net.out_proj(gated.view(len(given), -1))
