"""Files on disk: the user's text, our outputs, the cache and SQLite."""
