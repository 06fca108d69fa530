"""One module a training framework."""
