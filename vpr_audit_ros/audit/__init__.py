"""From candidates to verdicts."""
