import os

import pytest
from hypothesis import HealthCheck, settings

import shardwell as sw
from shardwell.jobs import budget, shards, shuffle

os.environ |= {"HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1"}
settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, max_examples=60, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture
def miniature(monkeypatch):
    """Shrinks the planner's sizes, so that kilobytes spill, scatter twice and are written in segments."""
    monkeypatch.setattr(budget, "LEAST_BLOCK_BYTES", 2000)
    monkeypatch.setattr(budget, "USEFUL_BLOCK_BYTES", 2000)
    monkeypatch.setattr(budget, "FRAGMENT_COLUMN_BYTES", 16)
    monkeypatch.setattr(shuffle, "BLOCK_BYTES", 8000)
    monkeypatch.setattr(shuffle, "MOST_RANGES", 4)
    monkeypatch.setattr(shards, "LEAST_TASK_BYTES", 1000)


@pytest.fixture
def read(tmp_path):
    """Saves text or bytes under a name, and reads the file."""

    def save_and_read(content, name="a.csv", **options):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return sw.read(tmp_path / name, **options)

    return save_and_read
