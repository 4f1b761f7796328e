"""Whether a model fits, at which precision and on which devices. It goes by the config, before any download."""

import importlib.util
from collections.abc import Mapping
from typing import Any, NamedTuple

import psutil
import torch
from transformers import AutoModelForImageTextToText

from vpr_audit_ros.errors import AuditError
from vpr_audit_ros.models.devices import choose_device, usable_gpus
from vpr_audit_ros.settings import Settings

OTHER_JUDGES = (
    "  - judge `server`, with `url` set to a machine that hosts the model\n"
    "  - judge `geometric`, which needs no VLM and no GPU"
)
NO_ROOM = (
    "Ways out:\n  - precision `nf4`, which is meant to fit the 7B model on a 12 GB GPU\n"
    "  - a smaller `model`, such as Qwen/Qwen2.5-VL-3B-Instruct (not for commercial use)\n" + OTHER_JUDGES
)
_HEADROOM = 1.15
"""The memory needed, as a multiple of the weights' size. The rest is for activations and caches."""
_BYTES = {"float32": 4, "bfloat16": 2}
_NF4_BYTES = 0.5625
"""Bytes per weight of the language layers in nf4, scales included. The other weights stay in bfloat16."""


class Size(NamedTuple):
    """Counts of parameters."""

    whole: int
    language_layers: int
    vision: int
    """The vision tower's, without the merger: those that each patch passes through."""

    def bytes_in(self, precision: str) -> float:
        if precision in _BYTES:
            return self.whole * _BYTES[precision]
        return self.language_layers * _NF4_BYTES + (self.whole - self.language_layers) * 2


class Placement(NamedTuple):
    size: Size
    precision: str
    budgets: dict[str, int]
    """Bytes of weights that each device may take."""

    @property
    def dtype(self) -> torch.dtype:
        """Never float16, in which these models give NaN."""
        return torch.float32 if self.precision == "float32" else torch.bfloat16


def place(config: Any, settings: Settings) -> Placement:
    size, first = size_of(config, settings.model), choose_device(settings.device).name
    precision = stored_precision(config, settings) or settings.precision
    free = {first: free_memory(first)}
    if precision == "auto":  # a CPU is quickest in float32, which is worth it while memory is plentiful
        precision = "float32" if first == "cpu" and size.bytes_in("float32") < free[first] / 4 else "bfloat16"
    may_spread = first != "cpu" and settings.device in ("auto", "cuda")
    if may_spread and size.bytes_in(precision) * _HEADROOM > free[first]:
        free = {name: free_memory(name) for name in usable_gpus()}
    return Placement(size, precision, budgets_for(size, precision, free))


def budgets_for(size: Size, precision: str, free: Mapping[str, int]) -> dict[str, int]:
    """Bytes of weights for each device. Raises if they do not fit, as falling back to nf4 would change the answers."""
    needed, room = size.bytes_in(precision) * _HEADROOM, sum(free.values())
    if needed > room:
        have = f"{' and '.join(free)} {'have' if len(free) > 1 else 'has'} {room / 1e9:.1f} GB free"
        raise AuditError(f"the model needs about {needed / 1e9:.1f} GB in {precision}, and {have}.\n{NO_ROOM}")
    # Half of the spare memory is kept for activations. The weights may use the rest, as a layer cannot be split.
    share = (1 + size.bytes_in(precision) / room) / 2
    return {name: int(amount * share) for name, amount in free.items()}


def free_memory(device: str) -> int:
    """A Jetson's GPU shares the system's memory, of which CUDA counts the page cache as used."""
    if device.startswith("cuda") and not getattr(torch.cuda.get_device_properties(device), "is_integrated", False):
        return torch.cuda.mem_get_info(device)[0]
    return psutil.virtual_memory().available


def size_of(config: Any, name: str) -> Size:
    try:
        with torch.device("meta"):
            model = AutoModelForImageTextToText.from_config(config)
    except ValueError:
        raise AuditError(f"'{name}' is a {config.model_type}, not a vision-language model") from None
    counts = {key: parameter.numel() for key, parameter in model.named_parameters()}
    vision = {key for key in counts if "vision" in key or "visual" in key}
    layers = (count for key, count in counts.items() if ".layers." in key and key not in vision)
    return Size(sum(counts.values()), sum(layers), sum(counts[key] for key in vision if "merger" not in key))


def stored_precision(config: Any, settings: Settings) -> str:
    """The precision of a quantized checkpoint, or else "". Raises for one that would not run correctly here."""
    stored = getattr(config, "quantization_config", None)
    if not stored:
        if settings.precision == "nf4" and not has_bitsandbytes():
            raise AuditError("precision nf4 needs bitsandbytes: pip install bitsandbytes")
        return ""
    method = stored.get("quant_method", "bitsandbytes")
    if reason := _why_unusable(stored, method, settings):
        raise AuditError(
            f"'{settings.model}' is quantized with {method}, and cannot be used here: {reason}\nWays out:\n"
            "  - the unquantized checkpoint, with precision `nf4` if memory is short\n"
            "  - serve this one with vLLM, and use judge `server`"
        )
    return "nf4"


def has_bitsandbytes() -> bool:
    return importlib.util.find_spec("bitsandbytes") is not None


def _why_unusable(stored: dict[str, Any], method: str, settings: Settings) -> str:
    if method in ("awq", "gptq"):
        return "transformers runs its kernels in float16, in which these models can give NaN."
    if method != "bitsandbytes":
        return "only checkpoints of bitsandbytes have been made to work in this process."
    if stored.get("bnb_4bit_compute_dtype") == "float16" or stored.get("load_in_8bit"):
        return "it computes in float16, in which these models can give NaN."
    if settings.precision == "float32":
        return "it cannot run in float32; leave `precision` at auto."
    return "" if has_bitsandbytes() else "it needs bitsandbytes: pip install bitsandbytes"
