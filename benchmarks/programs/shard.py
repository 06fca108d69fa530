"""Shardwell's peers at shuffling and converting: shard.py PROGRAM SRC OUT."""

import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path


def duckdb(source: Path, out: Path) -> None:
    """DuckDB's fastest recipe: one sort into one file. Equal shards would cost it more."""
    import duckdb

    database = duckdb.connect(config={"memory_limit": "512MB", "temp_directory": str(out / "spill")})
    database.execute(f"COPY (SELECT * FROM '{source}/*.parquet' ORDER BY hash(id)) TO '{out}/all.parquet'")


def duckdb_convert(source: Path, out: Path) -> None:
    """With the types that it detects from a sample."""
    import duckdb

    (path,) = source.iterdir()
    database = duckdb.connect(config={"memory_limit": "512MB", "temp_directory": str(out / "spill")})
    database.execute(f"COPY (SELECT * FROM '{path}') TO '{out}/all.parquet'")


def copy(source: Path, out: Path) -> None:
    """Decodes and encodes each file with pyarrow, with no shuffle."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    def copy_file(path: Path) -> None:
        pq.write_table(pq.ParquetFile(path).read(use_threads=False), out / path.name, use_dictionary=False)

    with ThreadPoolExecutor(pa.cpu_count()) as pool:
        list(pool.map(copy_file, source.glob("*.parquet")))


if __name__ == "__main__":
    program, source, out = sys.argv[1:]
    Path(out).mkdir()
    {"duckdb": duckdb, "duckdb_convert": duckdb_convert, "copy": copy}[program](Path(source), Path(out))
