"""Engines run tasks, and do nothing else."""
