"""What imports what, read from the source."""

import ast
import graphlib
import re
from collections import defaultdict
from pathlib import Path
from xml.etree import ElementTree

import pytest

ROOT = Path(__file__).parents[2]
ROS = re.compile(r"rclpy|cv_bridge|launch(_ros)?|ament_\w+|\w+_(msgs|srvs|interfaces)")


def name_of(path):
    return ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")


MODULES = {name_of(path): path for path in (ROOT / "vpr_audit_ros").rglob("*.py")}


def imports_of(path):
    """Late ones too, as they hide a circle without removing it."""
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            for whole in (f"{node.module}.{alias.name}" for alias in node.names):
                yield whole if whole in MODULES or whole == "vpr_audit_ros.msg" else node.module


@pytest.mark.parametrize("depth", [2, 3, 4, 5])
def test_imports_point_one_way_between_folders_and_between_files(depth):
    graph = defaultdict(set)
    for name, path in MODULES.items():
        for imported in set(imports_of(path)) & set(MODULES):
            user, used = (tuple(each.split(".")[:depth]) for each in (name, imported))
            graph[user] |= {used} - {user}
    top_level = {name.split(".")[1] for name in MODULES if "." in name}
    assert top_level <= {each[1] for each in graphlib.TopologicalSorter(graph).static_order() if len(each) > 1}


def test_only_the_nodes_import_ros():
    users = {
        name.split(".")[1]
        for name, path in MODULES.items()
        if any(each == "vpr_audit_ros.msg" or ROS.fullmatch(each.split(".")[0]) for each in imports_of(path))
    }
    assert users == {"nodes"}


def test_package_xml_lists_the_ros_packages_that_are_used():
    files = [*MODULES.values(), ROOT / "launch/audit.launch.py"]
    used = {each.split(".")[0] for path in files for each in imports_of(path)}
    adapters = {"rtabmap_msgs", "cslam_common_interfaces"}  # they come with the system that the user runs
    listed = {
        tag.text for tag in ElementTree.parse(ROOT / "package.xml").getroot() if tag.tag in ("depend", "exec_depend")
    }
    assert set(filter(ROS.fullmatch, used)) - adapters == listed - {
        "python3-yaml",
        "ros2launch",
        "rosidl_default_runtime",
    }


def test_the_manuals_links_lead_somewhere():
    def anchors(page):
        headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
        return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}

    pages, broken = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")], []
    for page in pages:
        for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / file if file else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {file}#{anchor}")
    assert len(pages) > 10 and not broken
