"""Steps that call users' own Python code."""
