"""One module a comparison. Each has `run(repeats)`."""
