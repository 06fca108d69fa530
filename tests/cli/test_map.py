import re

import pytest

import shardwell as sw
from tests.support.command import shardwell
from tests.support.data import numbered, write_files

CODE = """
import threading
LOCK = threading.Lock()
class Halve:
    def __call__(self, row):
        return {"half": 12 // row["id"] * 0 + row["id"] // 2}
def locked(row):
    with LOCK:
        return {}
"""


@pytest.fixture
def folder(tmp_path):
    write_files(tmp_path / "in", numbered(101))
    for name in ("steps.py", "my steps.py"):
        (tmp_path / name).write_text(CODE)
    (tmp_path / "broken.py").write_text("import absent_module")
    return tmp_path


@pytest.mark.parametrize("name", ["steps.py:Halve", "steps:Halve", "my steps.py:Halve"])
def test_map_and_summary(folder, name):
    flags = ["--map", name, "--on-error", "skip", "--drop", "history", "--format", "safetensors", "--shards", 2]
    done = shardwell("shard", "in", "-o", "out", *flags, cwd=folder)
    assert done.returncode == 0, done.stderr
    assert "Rows: 101 in, 100 out, 1 rejected (see _rejected/)" in done.stdout
    assert re.search(r"reading [\d.]+ s .*map\(Halve\) [\d.]+ s .*writing [\d.]+ s \(\d+%\)", done.stdout)
    assert all(row["half"] == row["id"] // 2 for row in sw.read(folder / "out"))


def test_file_is_imported_in_each_worker_so_its_globals_need_not_pickle(folder):
    assert shardwell("shard", "in", "-o", "out", "--map", "steps.py:locked", cwd=folder).returncode == 0


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("steps.py", "file.py:name or module:name"),
        ("absent.py:f", "there is no file absent.py"),
        ("steps.py:halve", "has no halve. It has: Halve, locked"),
        ("broken.py:f", "No module named 'absent_module'"),
        ("steps.py:Halve", "--on-error skip"),
    ],
)
def test_bad_code(folder, name, message):
    done = shardwell("shard", "in", "-o", "out", "--map", name, cwd=folder)
    assert (done.returncode, done.stderr.startswith("Error: ")) == (1, True)
    assert message in done.stderr
