"""From a path to the kind of recording that it holds."""

from pathlib import Path

from vpr_audit_ros.errors import AuditError
from vpr_audit_ros.settings import Settings
from vpr_audit_ros.sources.bag_source import BagSource
from vpr_audit_ros.sources.bags import Bag, bag_files
from vpr_audit_ros.sources.base import Inputs, Source
from vpr_audit_ros.sources.folder_source import FolderSource
from vpr_audit_ros.sources.video_source import VideoSource


def open_source(path: Path, inputs: Inputs, settings: Settings) -> Source:
    if not path.exists():
        raise AuditError(f"{path} does not exist")
    if bag_files(path):
        return BagSource(Bag(path), inputs, settings)
    return (FolderSource if path.is_dir() else VideoSource)(path, inputs, settings)
