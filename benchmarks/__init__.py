"""Shardwell beside its peers. `python -m benchmarks --help` lists the suites. Needs Linux, to measure memory."""
