"""The judges, and the contract that a new one must meet."""
