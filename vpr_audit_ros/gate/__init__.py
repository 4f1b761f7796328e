"""From verdicts to loop closures."""
