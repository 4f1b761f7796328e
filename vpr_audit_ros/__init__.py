"""A loop-closure gate: audits place-recognition matches before they reach the pose graph."""

from pkgutil import extend_path

# The generated messages live in colcon's copy of this package, which this copy would hide.
__path__ = extend_path(__path__, __name__)
