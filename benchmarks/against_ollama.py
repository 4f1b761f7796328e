"""The time to a decision in process and through Ollama, with the same random weights, precision and images.

./run exec python benchmarks/against_ollama.py CONFIG_DIR TOKENIZER_DIR [MAX_IMAGE_TOKENS]

ollama must be on the path. It keeps its caches, and is timed only up to its first token, which comes before a verdict.
"""

import itertools
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from statistics import mean

import openai
from local_servers import ollama_server
from transformers import AutoProcessor

from vpr_audit_ros.audit.judges.base import Pair
from vpr_audit_ros.audit.judges.prompt import conversation, load_instructions
from vpr_audit_ros.audit.judges.server import image_part
from vpr_audit_ros.audit.judges.vlm.bench import CANDIDATES, random_model
from vpr_audit_ros.audit.judges.vlm.judge import VlmJudge
from vpr_audit_ros.audit.scenes import vga_images
from vpr_audit_ros.settings import Settings


def measure(name: str, decide: Callable[[Pair], object]) -> tuple[float, float]:
    """Seconds for two new images, and for each pair of a new query with references that it has seen."""

    def seconds(pair: Pair) -> float:
        start = time.perf_counter()
        decide(pair)
        return time.perf_counter() - start

    a, b, c, d, query = itertools.islice(vga_images(), 5)
    seconds(Pair(a, b))  # the instructions are then cached
    cold, stream = seconds(Pair(c, d)), mean(seconds(Pair(query, known)) for known in (a, b, c, d)[:CANDIDATES])
    print(f"{name}: cold {cold:.1f} s, in a stream {stream:.1f} s", flush=True)
    return cold, stream


def main(config: str, tokenizer: str, image_tokens: int) -> None:
    settings = Settings(model=config, max_image_tokens=image_tokens, precision="bfloat16", device="cpu")
    model, processor = random_model(settings)[0], AutoProcessor.from_pretrained(tokenizer)
    model.config.image_token_id = processor.tokenizer.convert_tokens_to_ids("<|image_pad|>")
    print("RANDOM WEIGHTS, in 16 bits")
    judge = VlmJudge(model, processor, settings)
    ours = measure("in process", lambda pair: judge.decide([pair]))
    with tempfile.TemporaryDirectory() as folder, ollama_server(model, processor, Path(folder), "random") as url:
        client = openai.OpenAI(base_url=url, api_key="none", timeout=3600, max_retries=0)

        def ask(pair: Pair) -> object:
            images = (image_part(image, image_tokens) for image in (pair.query, pair.reference))
            messages = conversation(load_instructions(""), *images)
            return client.chat.completions.create(model="random", messages=messages, max_tokens=1)

        theirs = measure("Ollama", ask)
    print(f"sooner by {theirs[0] / ours[0]:.2f} cold, and {theirs[1] / ours[1]:.2f} in a stream")


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], int(sys.argv[3]) if len(sys.argv) > 3 else Settings().max_image_tokens)
