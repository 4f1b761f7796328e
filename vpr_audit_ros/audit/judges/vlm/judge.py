"""The `vlm` judge: the verdict from one forward pass, and the reasoning afterwards."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import torch

from vpr_audit_ros.audit.judges.base import Judge, Pair, Ruling, judge_name
from vpr_audit_ros.audit.judges.prompt import REASONING_START, load_instructions, read_reasoning
from vpr_audit_ros.audit.judges.vlm.engine import Answer, Engine, PlainEngine
from vpr_audit_ros.audit.judges.vlm.qwen_engine import QwenEngine, can_share_prefixes
from vpr_audit_ros.errors import AuditError
from vpr_audit_ros.models.loading import version_of
from vpr_audit_ros.settings import Settings
from vpr_audit_ros.types import Outcome


class VlmJudge(Judge):
    def __init__(self, model: Any, processor: Any, settings: Settings) -> None:
        self._tokenizer = processor.tokenizer
        self._max_tokens = settings.max_reasoning_tokens
        instructions = load_instructions(settings.prompt_file)
        for token in self._tokenizer.added_tokens_decoder.values():
            if token.special and token.content in instructions:
                raise AuditError(f"the prompt holds '{token.content}', which the model reserves")
        self.true_ids, self.false_ids = self._first_tokens("true"), self._first_tokens("false")
        if set(self.true_ids) & set(self.false_ids) or not (self.true_ids and self.false_ids):
            raise AuditError("this model's tokenizer cannot tell true from false in one token")
        self.engine: Engine
        if can_share_prefixes(model):
            self.engine = QwenEngine(model, processor, instructions, settings)
            self.batch_size = settings.batch_size or (1 if model.device.type == "cpu" else 8)
        else:
            self.engine = PlainEngine(model, processor, instructions, settings)
        self.name = judge_name(settings)
        limits = (settings.max_image_tokens, settings.max_reasoning_tokens, settings.precision, str(model.dtype))
        self.version = repr((version_of(settings.model), instructions, limits))

    def decide(self, pairs: Sequence[Pair]) -> list[Ruling]:
        try:
            return [self._rule(answer) for answer in self.engine.answer(pairs)]
        except torch.OutOfMemoryError:
            self.engine.release_memory()
        if len(pairs) == 1:
            return [Ruling(Outcome.ERROR, reasoning="out of GPU memory; lower max_image_tokens or use precision nf4")]
        return [ruling for pair in pairs for ruling in self.decide([pair])]

    def _first_tokens(self, word: str) -> list[int]:
        firsts = {self._tokenizer.encode(text, add_special_tokens=False)[0] for text in (word, f" {word}")}
        return sorted(token for token in firsts if self._tokenizer.decode([token]).strip())

    def _rule(self, answer: Answer) -> Ruling:
        probabilities = answer.logits.double().softmax(-1)
        if not probabilities.isfinite().all():
            return Ruling(Outcome.ERROR, reasoning="the model's logits are NaN or infinite")
        true, false = (float(probabilities[ids].sum()) for ids in (self.true_ids, self.false_ids))
        if true + false <= 0.5:
            likeliest = self._tokenizer.decode([int(probabilities.argmax())])
            reasoning = (
                f"true and false hold only {true + false:.0%} of the probability; the model would say {likeliest!r}"
            )
            return Ruling(Outcome.ERROR, reasoning=reasoning, invalid_reply=True)
        outcome, ids = (Outcome.ACCEPT, self.true_ids) if true > false else (Outcome.REJECT, self.false_ids)
        verdict_token = ids[int(probabilities[ids].argmax())]
        return Ruling(outcome, true / (true + false), rest=self._reason(answer, verdict_token))

    def _reason(self, answer: Answer, verdict_token: int) -> Iterator[str]:
        opening = [verdict_token, *self._tokenizer.encode(REASONING_START, add_special_tokens=False)]
        tokens: list[int] = []
        text = ""
        for token in itertools.islice(answer.continue_after(opening), self._max_tokens):
            if token in self._tokenizer.all_special_ids:
                return
            tokens.append(token)
            text, closed = read_reasoning(self._tokenizer.decode(tokens))
            yield text
            if closed:
                return
        yield f"{text} [reasoning cut: max_reasoning_tokens]".strip()
