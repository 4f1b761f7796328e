"""Loading a vision-language model at a precision that fits the machine."""

import importlib.util
from typing import Any

import psutil
import torch
from transformers import AutoConfig, AutoModelForImageTextToText, AutoProcessor, BitsAndBytesConfig

from vpr_audit_ros.errors import AuditError
from vpr_audit_ros.models.loading import choose_device, pretrained
from vpr_audit_ros.settings import Settings

_OTHER_JUDGES = (
    "  - judge `server`, with `url` set to a machine that hosts the model\n"
    "  - judge `geometric`, which needs no VLM and no GPU"
)
_NO_WEIGHTS = (
    "Ways out:\n  - connect to huggingface.co once, or set `model` to a folder that holds the weights\n" + _OTHER_JUDGES
)
_NO_ROOM = (
    "Ways out:\n  - precision `nf4`, which is meant to fit the 7B model on a 12 GB GPU\n"
    "  - a smaller `model`, such as Qwen/Qwen2.5-VL-3B-Instruct (not for commercial use)\n" + _OTHER_JUDGES
)
_BYTES = {"float32": 4, "bfloat16": 2, "nf4": 1}  # nf4 leaves the embeddings and the vision tower whole
_HEADROOM = 1.15


def free_memory(device: torch.device) -> int:
    return torch.cuda.mem_get_info(device)[0] if device.type == "cuda" else psutil.virtual_memory().available


def choose_precision(asked: str, parameters: int, device: torch.device, free: int) -> str:
    """Never float16, in which these models give NaN. Never nf4 unasked, as it changes the answers."""
    precision = asked
    if asked == "auto":  # a CPU is quickest in float32, which is worth it while memory is plentiful
        precision = "float32" if device.type == "cpu" and 4 * parameters < free / 4 else "bfloat16"
    needed = parameters * _BYTES[precision] * _HEADROOM
    if needed > free:
        raise AuditError(
            f"the model needs about {needed / 1e9:.1f} GB in {precision}, and {device} has {free / 1e9:.1f} GB free.\n"
            + _NO_ROOM
        )
    return precision


def fitting_precision(config: Any, settings: Settings, device: torch.device) -> str:
    """From the config alone, so that a model that cannot fit is refused before its weights are downloaded."""
    try:
        with torch.device("meta"):
            parameters = AutoModelForImageTextToText.from_config(config).num_parameters()
    except ValueError:
        raise AuditError(f"'{settings.model}' is a {config.model_type}, not a vision-language model") from None
    if getattr(config, "quantization_config", None):
        parameters //= 2
    return choose_precision(settings.precision, parameters, device, free_memory(device))


def load_vlm(settings: Settings) -> tuple[Any, Any]:
    """The model and its processor."""
    device = choose_device(settings.device)
    precision = fitting_precision(pretrained(AutoConfig.from_pretrained, settings.model, _NO_WEIGHTS), settings, device)
    options: dict[str, Any] = {"dtype": torch.float32 if precision == "float32" else torch.bfloat16}
    if precision == "nf4":
        if importlib.util.find_spec("bitsandbytes") is None:
            raise AuditError("precision nf4 needs bitsandbytes: pip install bitsandbytes")
        options["quantization_config"] = BitsAndBytesConfig(
            load_in_4bit=True,
            bnb_4bit_quant_type="nf4",
            bnb_4bit_compute_dtype=torch.bfloat16,
            llm_int8_skip_modules=["model.visual", "lm_head"],
        )
    processor = pretrained(AutoProcessor.from_pretrained, settings.model, _NO_WEIGHTS)
    try:
        load = AutoModelForImageTextToText.from_pretrained
        return pretrained(load, settings.model, _NO_WEIGHTS, device_map=str(device), **options).eval(), processor
    except torch.OutOfMemoryError:
        raise AuditError(f"the model does not fit on {device}.\n{_NO_ROOM}") from None
