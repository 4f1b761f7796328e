"""Neural networks that several stages share."""
