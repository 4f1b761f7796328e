"""Playing a recording to the live nodes."""
