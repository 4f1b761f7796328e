"""What a vision-language model is asked, and how its reply is read."""

import json
import math
import re
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from vpr_audit_ros.errors import AuditError
from vpr_audit_ros.storage.text_files import read_text

ANSWER_START = '{"is_same_place":'
"""Ends at the colon: a trailing space would be a token of its own."""
REASONING_START = ', "reasoning": "'
TOKEN_SIDE = 28
_LEAST_TOKENS = 4


class InvalidReply(AuditError):
    pass


def load_instructions(prompt_file: str) -> str:
    text = read_text(Path(prompt_file) if prompt_file else Path(__file__).with_name("prompt.txt")).strip()
    if "is_same_place" not in text:
        raise AuditError(f'the prompt in {prompt_file} must ask for a JSON reply with "is_same_place"')
    return text


def conversation(instructions: str, query: dict[str, Any], reference: dict[str, Any]) -> list[dict[str, Any]]:
    """What never changes comes first, then the query, so that prefixes can be shared.

    The labels keep servers from fusing two adjacent images into one.
    """
    first, second = ({"type": "text", "text": text} for text in (f"{instructions}\n\nImage 1:", "\nImage 2:"))
    return [{"role": "user", "content": [first, query, second, reference, {"type": "text", "text": "\nSame place?"}]}]


def fit_to_tokens(rgb: np.ndarray, max_tokens: int, side: int = TOKEN_SIDE) -> Image.Image:
    """Resized to whole tokens of that side, as Qwen's own tools do. Those need torch, and lose a very thin image."""
    tokens = np.array(rgb.shape[:2]) / side
    grid = np.rint(tokens).clip(1)
    if grid.prod() > max_tokens:
        grid = np.floor(tokens * np.sqrt(max_tokens / tokens.prod())).clip(1, max_tokens)
    elif grid.prod() < _LEAST_TOKENS:
        grid = np.ceil(tokens * np.sqrt(_LEAST_TOKENS / tokens.prod())).clip(1, math.isqrt(max_tokens))
    rows, columns = grid.astype(int).tolist()
    return Image.fromarray(rgb).resize((columns * side, rows * side), Image.Resampling.BICUBIC)


def parse_reply(text: str) -> tuple[bool, str]:
    """The verdict and the reasoning. Every mention of the verdict must be in a whole object, and all must agree."""
    decoder, answers, end = json.JSONDecoder(strict=False), [], 0
    for opening in re.finditer(r"\{", text):
        if opening.start() >= end:
            try:
                found, end = decoder.raw_decode(text, opening.start())
            except (ValueError, RecursionError):
                continue
            if "is_same_place" in found:
                answers.append(found)
    verdicts = {str(answer["is_same_place"]).strip().lower() for answer in answers}
    if len(verdicts) > 1 or 0 < len(answers) < len(re.findall(r'(?<!\\)"is_same_place"\s*:', text)):
        raise InvalidReply(f"the reply gives more than one verdict: {text[:300]!r}")
    if not verdicts & {"true", "false"}:
        raise InvalidReply(f"the reply holds no whole JSON object with a verdict: {text[:300]!r}")
    return verdicts == {"true"}, printable(str(answers[0].get("reasoning", "")))


def read_reasoning(continuation: str) -> tuple[str, bool]:
    """The text generated after REASONING_START, and whether its closing quote has come."""
    found = re.match(r'((?:[^"\\]|\\.)*)(")?', continuation, re.DOTALL)
    assert found is not None
    try:
        text = json.loads(f'"{found[1]}"', strict=False)
    except ValueError:
        text = found[1]
    return printable(text), found[2] is not None


def printable(text: str) -> str:
    """Without control characters and lone surrogates, which terminals obey and ROS messages cannot hold."""
    return "".join(character if character.isprintable() else " " for character in text)
