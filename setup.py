"""For pip, which installs the offline commands. colcon builds with CMakeLists.txt instead."""

from setuptools import setup

setup()
