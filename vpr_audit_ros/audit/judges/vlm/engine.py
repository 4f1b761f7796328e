"""Running a VLM up to its verdict token. The plain engine here works for any model and caches nothing."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from PIL import Image

from vpr_audit_ros.audit.judges.base import Pair
from vpr_audit_ros.audit.judges.prompt import ANSWER_START, TOKEN_SIDE, conversation, fit_to_tokens
from vpr_audit_ros.images.codec import Picture, decode
from vpr_audit_ros.settings import Settings


@dataclass(frozen=True)
class Answer:
    logits: torch.Tensor
    """For the token after ANSWER_START."""
    continue_after: Callable[[list[int]], Iterator[int]]
    """Greedy tokens that follow the given ones."""


class Engine:
    def __init__(self, model: Any, processor: Any, instructions: str, settings: Settings) -> None:
        self.model, self.processor, self.settings = model, processor, settings
        messages = conversation(instructions, {"type": "image"}, {"type": "image"})
        quiet = {"enable_thinking": False} if "enable_thinking" in str(processor.chat_template) else {}
        self.prompt = processor.apply_chat_template(messages, tokenize=False, add_generation_prompt=True, **quiet)
        if re.search(r"<think>\s*$", self.prompt):  # a model that always thinks would take the answer for a thought
            self.prompt = f"{self.prompt.rstrip()}\n\n</think>\n\n"
        images = processor.image_processor
        self._is_sized_here = hasattr(images, "merge_size")
        """Whether a token is a fixed square of pixels, as in Qwen's models. Others resize the image again."""
        self._token_side = images.patch_size * images.merge_size if self._is_sized_here else TOKEN_SIDE

    def answer(self, pairs: Sequence[Pair]) -> list[Answer]:
        raise NotImplementedError

    def fitted(self, image: Picture) -> Image.Image:
        return fit_to_tokens(decode(image), self.settings.max_image_tokens, self._token_side)

    def release_memory(self) -> None:
        torch.cuda.empty_cache()


class PlainEngine(Engine):
    def inputs(self, pair: Pair, answer_start: str = ANSWER_START) -> Any:
        images = [self.fitted(pair.query), self.fitted(pair.reference)]
        # Tiling would multiply the tokens that fit_to_tokens has capped.
        options = {"do_image_splitting": False} if hasattr(self.processor.image_processor, "do_image_splitting") else {}
        options |= {"do_resize": False} if self._is_sized_here else {}
        start = self.processor.tokenizer.bos_token
        options |= {"add_special_tokens": False} if start and self.prompt.startswith(start) else {}  # no second BOS
        inputs = self.processor(text=[self.prompt + answer_start], images=[images], return_tensors="pt", **options)
        return inputs.to(self.model.device, self.model.dtype)

    def generate(self, inputs: Any, count: int, **options: Any) -> Any:
        # Checkpoints turn sampling and a repetition penalty on.
        return self.model.generate(
            **inputs,
            max_new_tokens=count,
            do_sample=False,
            repetition_penalty=1.0,
            return_dict_in_generate=True,
            **options,
        )

    def answer(self, pairs: Sequence[Pair]) -> list[Answer]:
        return [
            Answer(self.generate(inputs, 1, output_logits=True).logits[0][0].cpu(), partial(self._continue, inputs))
            for inputs in map(self.inputs, pairs)
        ]

    def _continue(self, inputs: Any, opening: list[int]) -> Iterator[int]:
        ids = inputs["input_ids"]
        added = ids.new_tensor([opening])
        tails = {"input_ids": added, "attention_mask": torch.ones_like(added)}
        longer = dict(inputs)
        for name, value in inputs.items():
            if name in tails or name.endswith("token_type_ids"):
                longer[name] = torch.cat([value, tails.get(name, torch.zeros_like(added))], 1)
        generated = self.generate(longer, self.settings.max_reasoning_tokens).sequences
        yield from generated[0, ids.shape[1] + len(opening) :].tolist()
