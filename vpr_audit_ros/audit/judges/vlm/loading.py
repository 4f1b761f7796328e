"""Loading a vision-language model where it fits, after saying what that will cost."""

import logging
from typing import Any

import torch
from transformers import AutoConfig, AutoModelForImageTextToText, AutoProcessor, BitsAndBytesConfig

from vpr_audit_ros.audit.judges.vlm.costs import arithmetic_seconds
from vpr_audit_ros.audit.judges.vlm.placement import NO_ROOM, OTHER_JUDGES, Placement, place
from vpr_audit_ros.errors import AuditError
from vpr_audit_ros.models.devices import choose_device
from vpr_audit_ros.models.loading import pretrained, quiet_transformers
from vpr_audit_ros.settings import Settings

log = logging.getLogger(__name__)

_NO_WEIGHTS = (
    "Ways out:\n  - connect to huggingface.co once, or set `model` to a folder that holds the weights\n" + OTHER_JUDGES
)


def load_vlm(settings: Settings) -> tuple[Any, Any]:
    """The model and its processor."""
    quiet_transformers()
    choose_device(settings.device)  # which says its choice before even the config is fetched
    config = pretrained(AutoConfig.from_pretrained, settings.model, _NO_WEIGHTS)
    placement = place(config, settings)
    _announce(placement, settings)
    processor = pretrained(AutoProcessor.from_pretrained, settings.model, _NO_WEIGHTS)
    no_room = AuditError(f"the model does not fit on {' and '.join(placement.budgets)}.\n{NO_ROOM}")
    try:
        options = loading_options(placement, is_quantized=bool(getattr(config, "quantization_config", None)))
        model = pretrained(AutoModelForImageTextToText.from_pretrained, settings.model, _NO_WEIGHTS, **options)
    except torch.OutOfMemoryError:
        raise no_room from None
    if any(parameter.is_meta for parameter in model.parameters()):  # what found no room was left on the disk
        raise no_room
    return model.eval(), processor


def loading_options(placement: Placement, is_quantized: bool) -> dict[str, Any]:
    first, *others = placement.budgets
    options = {"dtype": placement.dtype, "device_map": first}
    if others:  # in order, so that the vision tower is whole on the first
        budgets = {torch.device(name).index: amount for name, amount in placement.budgets.items()}
        options |= {"device_map": "sequential", "max_memory": budgets}
    if placement.precision == "nf4" and not is_quantized:
        options["quantization_config"] = BitsAndBytesConfig(
            load_in_4bit=True,
            bnb_4bit_quant_type="nf4",
            bnb_4bit_compute_dtype=torch.bfloat16,
            llm_int8_skip_modules=["model.visual", "lm_head"],
        )
    return options


def _announce(placement: Placement, settings: Settings) -> None:
    weights = f"{placement.size.bytes_in(placement.precision) / 1e9:.1f} GB in {placement.precision}"
    log.info("loading %s on %s: %s", settings.model, " and ".join(placement.budgets), weights)
    if "cpu" in placement.budgets:
        seconds = 2 * sum(arithmetic_seconds(placement.size, settings.max_image_tokens, "cpu", placement.dtype)[1:])
        late = f", which is past the `deadline` of {settings.deadline:g} s" * (seconds > settings.deadline)
        message = "on this CPU, a decision on two new VGA images will take %.1f s or more%s. Quicker are:\n%s"
        log.log(logging.WARNING if seconds > 1 else logging.INFO, message, seconds, late, OTHER_JUDGES)
