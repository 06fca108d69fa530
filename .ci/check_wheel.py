"""Builds the wheel, installs it with no extras in a clean environment outside the checkout, and shards a file."""

import subprocess
import sys
import tempfile
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent

MAKE_FILE = "import pyarrow as pa, pyarrow.parquet as pq; pq.write_table(pa.table({'id': range(1001)}), 'in.parquet')"
CHECK = """
import importlib.resources, sys, shardwell as sw
assert sw.__file__.startswith(sys.prefix), sw.__file__
assert importlib.resources.files(sw).joinpath("py.typed").is_file()
assert [len(shard) for shard in sw.read("out").shards] == [251, 250, 250, 250]
ids = [int(each) for batch in sw.Loader(sw.read("out"), 64, batch_format="numpy") for each in batch["id"]]
assert ids != sorted(ids) == list(range(1001))
"""


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name).resolve()

        def run(*command: object) -> None:
            subprocess.run(list(map(str, command)), cwd=folder, check=True)

        run(sys.executable, "-m", "build", "--outdir", "dist", ROOT)
        venv.create(folder / "env", with_pip=True)
        scripts = folder / "env" / ("Scripts" if sys.platform == "win32" else "bin")
        python = scripts / "python"
        run(python, "-m", "pip", "install", "--quiet", "-c", ROOT / "requirements-dev.txt", *folder.glob("dist/*.whl"))
        run(python, "-c", MAKE_FILE)
        run(scripts / "shardwell", "shard", "in.parquet", "-o", "out", "--shards", 4)
        run(scripts / "shardwell", "verify", "out")
        run(python, "-c", CHECK)


if __name__ == "__main__":
    main()
