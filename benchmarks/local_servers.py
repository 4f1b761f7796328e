"""llama.cpp's and Ollama's servers as child processes on loopback."""

import contextlib
import http.client
import json
import os
import signal
import socket
import subprocess
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

_TEMPLATE = "{{ range .Messages }}<|im_start|>{{ .Role }}\n{{ .Content }}<|im_end|>\n{{ end }}<|im_start|>assistant\n"


@contextlib.contextmanager
def llama_server(language: Path, vision: Path, *options: str) -> Iterator[str]:
    """Gives the URL."""
    port = _free_port()
    command = ["llama-server", "-m", str(language), "--mmproj", str(vision), "--host", "127.0.0.1", "--port", str(port)]
    with _serving([*command, "--offline", *options], {}, port, "/health", language.with_name("llama.log")):
        yield f"http://127.0.0.1:{port}/v1"


@contextlib.contextmanager
def ollama_server(model: Any, processor: Any, folder: Path, name: str) -> Iterator[str]:
    """Serves a Qwen2.5-VL. Ollama's keys and models stay in the folder."""
    port, modelfile = _free_port(), _write_modelfile(model, processor, folder)
    variables = {"OLLAMA_HOST": f"127.0.0.1:{port}", "OLLAMA_NO_CLOUD": "1", "HOME": str(folder / "home")}
    variables["OLLAMA_MODELS"] = str(folder / "home" / "models")
    with _serving(["ollama", "serve"], variables, port, "/api/version", folder / "ollama.log"):
        create = ["ollama", "create", name, "-f", str(modelfile)]
        if (created := subprocess.run(create, env=os.environ | variables, capture_output=True, text=True)).returncode:
            raise RuntimeError(created.stderr[-500:])
        yield f"http://127.0.0.1:{port}/v1"


def _write_modelfile(model: Any, processor: Any, folder: Path) -> Path:
    """Ollama reads only the flat config of the published checkpoints."""
    model.save_pretrained(folder / "weights")
    processor.save_pretrained(folder / "weights")
    config = json.loads((file := folder / "weights/config.json").read_text())
    text = config.pop("text_config")
    rope = text["rope_parameters"]
    config |= {
        "rope_theta": rope["rope_theta"],
        "rope_scaling": {"type": "mrope", "mrope_section": rope["mrope_section"]},
    }
    config["vision_config"]["in_chans"] = 3
    file.write_text(json.dumps(text | config))
    (folder / "Modelfile").write_text(f'FROM weights\nTEMPLATE """{_TEMPLATE}"""\nPARAMETER stop <|im_end|>\n')
    return folder / "Modelfile"


@contextlib.contextmanager
def _serving(command: Sequence[str], variables: dict[str, str], port: int, health: str, log: Path) -> Iterator[None]:
    with (
        log.open("w") as output,
        subprocess.Popen(
            command, env=os.environ | variables, stdout=output, stderr=output, start_new_session=True
        ) as server,
    ):
        try:
            while not _answers(port, health):
                if server.poll() is not None:
                    raise RuntimeError(f"{command[0]} ended: {log.read_text()[-3000:]}")
                time.sleep(0.1)
            yield
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(server.pid, signal.SIGKILL)  # Ollama's runner is a process of its own


def _answers(port: int, path: str) -> bool:
    with contextlib.suppress(OSError), contextlib.closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:
        connection.request("GET", path)
        return connection.getresponse().status == 200
    return False


def _free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as free:
        return free.getsockname()[1]
