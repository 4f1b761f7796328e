"""Finding pretrained weights, and a device to put them on."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import transformers

from vpr_audit_ros.errors import AuditError

transformers.logging.set_verbosity_error()


def choose_device(name: str) -> torch.device:
    if name == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    try:
        device = torch.device(name)
        torch.empty(0, device=device)
    except (RuntimeError, AssertionError) as error:
        raise AuditError(f"the device '{name}' cannot be used: {first_line(error)}") from None
    return device


def pretrained(load: Callable[..., Any], name: str, ways_out: str, **options: Any) -> Any:
    """Call a from_pretrained(). The local copy is tried first, so that a robot starts without a network."""
    try:
        return load(name, local_files_only=True, **options)
    except torch.OutOfMemoryError:
        raise
    except Exception:
        pass
    try:
        return load(name, **options)
    except torch.OutOfMemoryError:
        raise
    except Exception as error:  # the hub, the file system and safetensors each raise their own kinds
        raise AuditError(f"cannot load '{name}': {first_line(error)}\n{ways_out}") from None


def version_of(name: str) -> str:
    """Changes whenever the weights that `name` stands for do."""
    path = Path(name)
    if not path.exists():
        # The hub's cache keeps each revision in a folder named after its commit.
        return f"{name}@{Path(transformers.utils.cached_file(name, 'config.json', local_files_only=True)).parent.name}"
    files = [file for file in sorted(path.iterdir()) if file.is_file()] if path.is_dir() else [path]
    return repr([(str(file.resolve()), file.stat().st_size, file.stat().st_mtime_ns) for file in files])


def checksum_of(model: torch.nn.Module) -> str:
    """Of the values alone: libraries rename and reorder parameters between releases."""
    bits = (parameter.detach().float().cpu().numpy().view("u4") for parameter in model.parameters())
    return f"{sum(int(array.sum(dtype='u8')) for array in bits) % 2**32:08x}"


def first_line(error: BaseException) -> str:
    return (str(error).strip().splitlines() or [type(error).__name__])[0]
