"""DINOv2 on a CPU, with its matrix products in 8 bits.

A few of its channels are far larger than the rest, and rounding would lose the others. So the residual stream is
centred and turned by a fixed rotation, which the weights absorb. A normalised token then has evenly sized channels,
and one fixed step suits every image. Nothing is calibrated, so nothing is fitted to a site.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import cv2
import numpy as np
from threadpoolctl import threadpool_limits

from vpr_audit_ros.models.onnx_graphs import Graph, Program, Value
from vpr_audit_ros.types import COLUMNS, PATCHES, ROWS

_NORMALISED_STEP = 4.2 / 127
"""The quantization step after a layer norm. A rotated channel is near Gaussian, so few lie beyond 4.2 sigmas."""
_MID_ZERO = 128
"""The uint8 zero point for values that are as often negative as positive."""
_GELU_ZERO = 32
"""The uint8 zero point for GELU's outputs, which are never far below zero."""
_GELU_MIN_PEAK = 0.17 * (255 - _GELU_ZERO) / _GELU_ZERO
"""The floor on a row's peak, so that GELU's minimum of -0.17 still fits under the zero point."""
_WEIGHT_LEVELS = {_MID_ZERO: 90, _GELU_ZERO: 127}
"""The largest quantized weight, by the inputs' zero point.

A CPU without VNNI saturates the sum of two products at 16 bits. These limits make that rare.
"""


class _Affine(NamedTuple):
    weight: np.ndarray
    bias: np.ndarray


def can_run(config: Mapping[str, Any], weights: Mapping[str, np.ndarray]) -> bool:
    """The small, base and large models, as their authors saved them."""
    is_plain = config.get("model_type") == "dinov2" and config.get("hidden_act", "gelu") == "gelu"
    needed = ("encoder.layer.0.attention.attention.query.bias", "encoder.layer.0.mlp.fc1.weight")
    return is_plain and config.get("patch_size") == 14 and all(name in weights for name in needed)


class OnnxDino:
    def __init__(self, config: Mapping[str, Any], weights: Mapping[str, np.ndarray]) -> None:
        # BLAS sums in another order on more threads. Some weights would then round the other way, and closures differ.
        with threadpool_limits(1, "blas"):
            self._run = _Builder(config, weights).build()

    def __call__(self, pixels: np.ndarray) -> list[np.ndarray]:
        patches = pixels.reshape(ROWS, 14, COLUMNS, 14, 3).swapaxes(1, 2).reshape(1, PATCHES, -1)
        return [rows[0, -PATCHES:] for rows in self._run(patches=patches)]


class _Builder:
    def __init__(self, config: Mapping[str, Any], weights: Mapping[str, np.ndarray]) -> None:
        self._config, self._weights, self._width = config, weights, config["hidden_size"]
        self._node = Graph({"patches": (np.float32, (1, PATCHES, 14 * 14 * 3))})
        rotation = np.linalg.qr(np.random.RandomState(0).standard_normal((self._width, self._width)))[0]
        self._out_of_stream = rotation.astype(np.float32)
        self._into_stream = self._out_of_stream - self._out_of_stream.mean(0)  # it also takes LayerNorm's mean out

    def build(self) -> Program:
        """Its outputs are the last layer's tokens, and the last two layers' value projections."""
        stream, values = self._embed(), []
        for layer in (f"encoder.layer.{depth}." for depth in range(self._config["num_hidden_layers"])):
            names = [f"{layer}attention.attention.{part}" for part in ("query", "key", "value")]
            heads = self._read(stream, f"{layer}norm1", names)
            values.append(heads[2])
            attended = self._node("MultiHeadAttention", *heads, num_heads=self._config["num_attention_heads"])
            stream = self._add(stream, attended, f"{layer}attention.output.dense", f"{layer}layer_scale1", _MID_ZERO)
            hidden = self._node("Gelu", *self._read(stream, f"{layer}norm2", [f"{layer}mlp.fc1"]))
            stream = self._add(stream, hidden, f"{layer}mlp.fc2", f"{layer}layer_scale2", _GELU_ZERO)
        last = self._affine("layernorm")
        tokens = self._node("MatMul", self._normalised(stream), self._out_of_stream.T * last.weight)
        return self._node.compile(self._node("Add", tokens, last.bias), *values[-2:])

    def _embed(self) -> Value:
        projection = self._affine("embeddings.patch_embeddings.projection")
        positions = self._weights["embeddings.position_embeddings"][0]
        side = round((len(positions) - 1) ** 0.5)
        channels = np.ascontiguousarray(positions[1:].T).reshape(-1, side, side)
        resized = np.stack([cv2.resize(each, (COLUMNS, ROWS), interpolation=cv2.INTER_CUBIC) for each in channels], -1)
        kernel = projection.weight.transpose(2, 3, 1, 0).reshape(-1, self._width)
        patches = self._node("MatMul", "patches", kernel @ self._into_stream)
        patches = self._node("Add", patches, (projection.bias + resized.reshape(PATCHES, -1)) @ self._into_stream)
        first = (self._weights["embeddings.cls_token"] + positions[0]) @ self._into_stream
        return self._node("Concat", first, patches, axis=1)

    def _read(self, stream: Value, norm: str, names: list[str]) -> list[Value]:
        """The named linear layers, each applied to the residual stream after the layer norm `norm`."""
        rounded = self._node("QuantizeLinear", self._normalised(stream), _NORMALISED_STEP, np.uint8(_MID_ZERO))
        gain, shift = self._affine(norm)
        folded = [((w * gain) @ self._out_of_stream, b + w @ shift) for w, b in map(self._affine, names)]
        return [self._product(rounded, _NORMALISED_STEP, _MID_ZERO, *each) for each in folded]

    def _add(self, stream: Value, rows: Value, name: str, scale: str, zero: int) -> Value:
        """The stream plus a projection of the rows. Their range is unknown, so each is quantized by its own peak."""
        if zero == _MID_ZERO:
            peak = self._node("Max", self._node("ReduceMax", self._node("Abs", rows), axes=[-1]), 1e-6)
        else:
            peak = self._node("Max", self._node("ReduceMax", rows, axes=[-1]), _GELU_MIN_PEAK)
        step, scaled = 1 / (255 - zero), self._node("Mul", rows, self._node("Reciprocal", peak))
        rounded = self._node("QuantizeLinear", scaled, step, np.uint8(zero))
        (weight, bias), onward = self._affine(name), self._weights[f"{scale}.lambda1"][:, None] * self._into_stream
        product = self._node("Mul", self._product(rounded, step, zero, onward.T @ weight), peak)
        return self._node("Add", stream, self._node("Add", product, bias @ onward))

    def _product(self, rounded: Value, step: float, zero: int, weight: np.ndarray, *bias: np.ndarray) -> Value:
        steps = np.abs(weight).max(1).clip(1e-20) / _WEIGHT_LEVELS[zero]
        levels = np.rint(weight / steps[:, None]).astype(np.int8).T
        return self._node("MatMulIntegerToFloat", rounded, levels, step, steps, np.uint8(zero), "", *bias)

    def _normalised(self, stream: Value) -> Value:
        epsilon = self._config.get("layer_norm_eps", 1e-6)
        return self._node("SimplifiedLayerNormalization", stream, np.ones(self._width), epsilon=epsilon, axis=-1)

    def _affine(self, name: str) -> _Affine:
        return _Affine(self._weights[f"{name}.weight"], self._weights[f"{name}.bias"])
