"""The vpr-audit command."""
