"""Finding pretrained weights. Nothing here imports torch, which the geometric path on a CPU does without."""

import sys
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from huggingface_hub import hf_hub_download, try_to_load_from_cache
from huggingface_hub.errors import RemoteEntryNotFoundError

from vpr_audit_ros.errors import AuditError, first_line


def quiet_transformers() -> Any:
    """Its logging module, with its advice to programmers turned off."""
    from transformers import logging

    logging.set_verbosity_error()
    return logging


def pretrained(load: Callable[..., Any], name: str, ways_out: str, **options: Any) -> Any:
    """Call a from_pretrained(). The local copy is tried first, so that a robot starts without a network."""
    out_of_memory = getattr(sys.modules.get("torch"), "OutOfMemoryError", MemoryError)
    for local in (True, False):
        try:
            return load(name, local_files_only=local, **options)
        except out_of_memory:
            raise
        except Exception as error:  # the hub, the file system and safetensors each raise their own kinds
            problem = first_line(error)
    raise AuditError(f"cannot load '{name}': {problem}\n{ways_out}")


def model_file(name: str, file: str, local_files_only: bool) -> Path | None:
    """The path of one file of a model, whose `name` is a folder or a hub name. None if it has no such file."""
    if Path(name).is_dir():
        return Path(name, file) if Path(name, file).is_file() else None
    if (known := try_to_load_from_cache(name, file)) is not None:
        return Path(known) if isinstance(known, str) else None
    try:
        return Path(hf_hub_download(name, file, local_files_only=local_files_only))
    except RemoteEntryNotFoundError:
        return None


def version_of(name: str) -> str:
    """Changes whenever the weights that `name` stands for do."""
    path = Path(name)
    if not path.exists():
        # The hub's cache keeps each revision in a folder named after its commit.
        return f"{name}@{Path(hf_hub_download(name, 'config.json', local_files_only=True)).parent.name}"
    files = [file for file in sorted(path.iterdir()) if file.is_file()] if path.is_dir() else [path]
    return repr([(str(file.resolve()), file.stat().st_size, file.stat().st_mtime_ns) for file in files])


def arrays_of(model: Any) -> Iterator[np.ndarray]:
    return (parameter.detach().float().cpu().numpy() for parameter in model.parameters())


def checksum_of(weights: Iterable[np.ndarray]) -> str:
    """Of the float32 values alone: libraries rename and reorder parameters between releases."""
    return f"{sum(int(array.view('u4').sum(dtype='u8')) for array in weights) % 2**32:08x}"
