import pyarrow as pa
import pyarrow.feather as feather
import pytest

import shardwell as sw
from tests.support.data import numbered

TABLE = numbered(5000)


def write_stream(table, path):
    with pa.ipc.new_stream(str(path), table.schema) as writer:
        writer.write_table(table, max_chunksize=700)


WRITERS = {
    "file": lambda table, path: feather.write_feather(table, path, "uncompressed", chunksize=700),
    "compressed": lambda table, path: feather.write_feather(table, path, "zstd", chunksize=700),
    "stream": write_stream,
}


@pytest.mark.parametrize("kind", WRITERS)
def test_reads(tmp_path, kind):
    WRITERS[kind](TABLE, tmp_path / "a.arrow")
    source = sw.read(tmp_path)
    assert source.to_arrow().equals(TABLE)
    assert source.select("history", "label")[4321] == {"history": [4321], "label": 4}
    assert source.write(tmp_path / "_out", 7).to_arrow().equals(TABLE)


@pytest.mark.parametrize("kind", WRITERS)
@pytest.mark.parametrize("lost", [8, 1000])
def test_truncated_file_is_an_error_not_a_shorter_dataset(tmp_path, kind, lost):
    path = tmp_path / "a.arrow"
    WRITERS[kind](TABLE, path)
    path.write_bytes(path.read_bytes()[:-lost])
    with pytest.raises(sw.ShardwellError, match=r"a\.arrow as Arrow"):
        sw.read(path).count()


def test_pyarrow_reads_shards(tmp_path):
    files = sw.read(TABLE).write(tmp_path, 2, "arrow").files
    assert pa.concat_tables(map(feather.read_table, files)).equals(TABLE)


def test_uncompressed_batch_larger_than_memory(tmp_path):
    table = numbered(1_000_000)
    feather.write_feather(table, tmp_path / "a.arrow", "uncompressed", chunksize=len(table))
    assert len(sw.read(tmp_path / "a.arrow").select("history").shuffle().write(tmp_path / "out", memory="4MB")) == len(
        table
    )
