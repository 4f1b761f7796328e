"""Points the ROS wheels' CMake files at this environment's headers, not those of the machine that built them."""

import re
import sys
import sysconfig
from pathlib import Path

import numpy

for path in Path(sys.prefix, "share").rglob("*.cmake"):
    text = path.read_text()
    if "/opt/python/" in text:
        text = re.sub(r'/opt/python/[^";]*/numpy/_?core/include', numpy.get_include(), text)
        path.write_text(re.sub(r'/opt/python/[^";]*/include/python[\d.]+', sysconfig.get_path("include"), text))
