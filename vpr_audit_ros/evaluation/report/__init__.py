"""The self-contained report.html. Start at page.py."""
