"""JSON Lines, JSON arrays, and objects end to end."""
