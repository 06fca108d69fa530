"""Numbers, dates and booleans, as people spell them in a cell."""
