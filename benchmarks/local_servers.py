"""llama.cpp's and Ollama's servers as child processes on loopback."""

import contextlib
import http.client
import os
import signal
import socket
import subprocess
import time
from collections.abc import Iterator, Sequence
from pathlib import Path


@contextlib.contextmanager
def llama_server(language: Path, vision: Path, *options: str) -> Iterator[str]:
    """Gives the URL."""
    port = _free_port()
    command = ["llama-server", "-m", str(language), "--mmproj", str(vision), "--host", "127.0.0.1", "--port", str(port)]
    with _serving([*command, "--offline", *options], {}, port, "/health", language.with_name("llama.log")):
        yield f"http://127.0.0.1:{port}/v1"


@contextlib.contextmanager
def ollama_server(modelfile: Path, name: str) -> Iterator[str]:
    """Its keys and its models stay beside the Modelfile."""
    port, folder = _free_port(), modelfile.parent
    variables = {"OLLAMA_HOST": f"127.0.0.1:{port}", "OLLAMA_NO_CLOUD": "1", "HOME": str(folder / "home")}
    variables["OLLAMA_MODELS"] = str(folder / "home" / "models")
    with _serving(["ollama", "serve"], variables, port, "/api/version", folder / "ollama.log"):
        create = ["ollama", "create", name, "-f", str(modelfile)]
        if (created := subprocess.run(create, env=os.environ | variables, capture_output=True, text=True)).returncode:
            raise RuntimeError(created.stderr[-500:])
        yield f"http://127.0.0.1:{port}/v1"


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
