"""Reading YAML, in which a key that is given twice would silently lose its first value.

The launch file imports this in ROS's own Python, so it uses only the standard library and PyYAML.
"""

import re
from pathlib import Path
from typing import Any

import yaml

from vpr_audit_ros.errors import AuditError
from vpr_audit_ros.storage.text_files import read_text

_MAX_FILE_BYTES = 2**20


class Section(dict):
    overwritten: list[tuple[Any, Any]]
    """The earlier keys and values, where a key came again."""


class _Loader(yaml.SafeLoader):
    allows_repeats = False

    def section(self, node: Any) -> Section:
        own = [(key, value) for key, value in node.value if key.value != "<<"]
        section = Section(self.construct_mapping(node, deep=True))
        last = {key.value: key for key, _ in own}
        earlier = [(key, value) for key, value in own if last[key.value] is not key]
        if earlier and not self.allows_repeats:
            key = last[earlier[0][0].value]
            raise yaml.YAMLError(f"line {key.start_mark.line + 1} gives '{key.value}' a second time")
        section.overwritten = [(key.value, self.construct_object(value, deep=True)) for key, value in earlier]
        return section


for _tag in ("map", "opencv-matrix"):
    _Loader.add_constructor(f"tag:yaml.org,2002:{_tag}", _Loader.section)


def read_yaml(path: Path, allow_repeats: bool = False) -> Any:
    """The file's one document."""
    try:
        loader = _Loader(re.sub(r"\A%YAML:.*", "", read_text(path, _MAX_FILE_BYTES)))  # OpenCV's first line is no YAML
        loader.allows_repeats = allow_repeats
        documents: list[Any] = []
        while loader.check_data():
            documents += filter(None, [loader.get_data()])
    except (yaml.YAMLError, RecursionError, ValueError) as error:
        raise AuditError(f"{path} is not valid YAML: {error}") from None
    if len(documents) > 1:
        raise AuditError(f"{path} holds {len(documents)} YAML documents, parted by '---'; keep one")
    return documents[0] if documents else None
