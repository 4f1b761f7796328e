"""Qwen2.5-VL's real processor round a small tokenizer, for models with random weights."""

from typing import Any

from transformers import Qwen2_5_VLProcessor, Qwen2Tokenizer, Qwen2VLImageProcessor, Qwen2VLVideoProcessor

from vpr_audit_ros.audit.judges.prompt import ANSWER_START, REASONING_START

_SPECIAL = ["<|im_start|>", "<|im_end|>", "<|vision_start|>", "<|vision_end|>", "<|image_pad|>", "<|video_pad|>"]
_TEMPLATE = (
    "{% for message in messages %}<|im_start|>{{ message.role }}\n"
    "{% if message.content is string %}{{ message.content }}{% else %}{% for part in message.content %}"
    "{{ part.text if part.type == 'text' else '<|vision_start|><|image_pad|><|vision_end|>' }}"
    "{% endfor %}{% endif %}<|im_end|>\n{% endfor %}<|im_start|>assistant\n"
)


def stand_in_processor(text: str) -> Any:
    """Each word of `text` is one token, much as with the real tokenizer."""
    corpus = [
        text,
        "user assistant\nImage 1:\nSame place?",
        f"{ANSWER_START} true{REASONING_START} false",
        "true",
        "false",
    ]
    tokenizer = Qwen2Tokenizer().train_new_from_iterator(corpus, 2000, new_special_tokens=_SPECIAL, show_progress=False)
    return Qwen2_5_VLProcessor(Qwen2VLImageProcessor(), tokenizer, Qwen2VLVideoProcessor(), chat_template=_TEMPLATE)
