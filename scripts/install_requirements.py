"""Installs the pinned requirements into the Python that runs this. Further arguments go to pip.

A torch that is there already stays: on a Jetson, only the vendor's build can use the GPU.
"""

import subprocess
import sys
import tempfile
from importlib import metadata
from pathlib import Path

REQUIREMENTS = Path(__file__).resolve().parents[1] / "requirements"


def torch_constraints() -> str:
    installed = [
        f"{name}=={found.version}"
        for name in ("torch", "torchvision")
        for found in list(metadata.distributions(name=name))[:1]
    ]
    if not any(line.startswith("torch==") for line in installed):
        return (REQUIREMENTS / "torch.txt").read_text()
    print(f"keeping {' and '.join(installed)}", file=sys.stderr)
    print("If pip finds a conflict, get your vendor's torch 2.6 or later, and its torchvision", file=sys.stderr)
    return "\n".join(installed)


if __name__ == "__main__":
    with tempfile.NamedTemporaryFile("w", suffix=".txt") as constraints:
        print(torch_constraints(), file=constraints, flush=True)
        install = [sys.executable, "-m", "pip", "install", "-r", str(REQUIREMENTS / "runtime.txt")]
        sys.exit(subprocess.call([*install, "-c", constraints.name, *sys.argv[1:]]))
