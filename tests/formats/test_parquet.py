import duckdb
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import shardwell as sw
from shardwell.formats.parquet import thrift
from tests.support import tables
from tests.support.data import numbered, write_files


@pytest.mark.usefixtures("miniature")
@pytest.mark.parametrize("workers", [1, 7])
def test_other_tools_read_shards_whether_joined_or_not(tmp_path, workers):
    kinds = [
        pa.int8(),
        pa.int32(),
        pa.uint32(),
        pa.int64(),
        pa.uint64(),
        pa.string(),
        pa.list_(pa.int32()),
        pa.float32(),
    ]
    table = tables.random_table(kinds, 5000, seed=0)
    (path,) = sw.read(table).write(tmp_path, 1, workers=workers).files
    assert pq.read_metadata(path).num_row_groups >= workers
    expected = table.to_pylist()
    assert pq.read_table(path, page_checksum_verification=True).to_pylist() == expected
    assert pl.read_parquet(path).to_dicts() == expected
    assert duckdb.read_parquet(path).fetchall() == [tuple(row.values()) for row in expected]
    assert pd.read_parquet(tmp_path)["id"].tolist() == list(range(5000))


def test_footer_survives_decoding_and_encoding(tmp_path):
    write_files(tmp_path, tables.random_table(tables.LEAVES, 50, seed=0), row_group=2)
    data = (tmp_path / "part-0000.parquet").read_bytes()
    footer = data[-8 - int.from_bytes(data[-8:-4], "little") : -8]
    assert thrift.encode(thrift.decode(footer)) == footer


def test_flipped_bit_in_a_shard_is_noticed_on_reading(tmp_path):
    (path,) = sw.read(numbered(5000).select(["amount"])).write(tmp_path, 1).files
    with open(path, "r+b") as shard:
        shard.seek(5000)
        byte = shard.read(1)[0]
        shard.seek(5000)
        shard.write(bytes([byte ^ 1]))
    with pytest.raises(sw.ShardwellError, match="checksum"):
        sw.read(tmp_path).to_arrow()


def test_tiny_row_groups_are_joined_into_pieces(tmp_path):
    source = sw.read(write_files(tmp_path, numbered(2500), row_group=10))
    assert [piece.rows for piece in source._plan.source.pieces] == [1000, 1000, 500]


@pytest.mark.parametrize(
    "column",
    [
        pa.array([(1, 2, 3)], pa.month_day_nano_interval()),
        pa.array([{}], pa.struct([])),
        pa.UnionArray.from_sparse(pa.array([0], pa.int8()), [pa.array([1])]),
    ],
    ids=lambda column: str(column.type),
)
def test_value_that_parquet_cannot_hold_raises(tmp_path, column):
    source = sw.read(pa.table({"odd": column})).shuffle()
    with pytest.raises(sw.ShardwellError, match=r'(?s)Parquet cannot hold column "odd".*format="arrow"'):
        source.write(tmp_path)
    assert source.write(tmp_path, format="arrow").to_arrow()["odd"].combine_chunks().equals(column)


def test_time_of_day_in_a_date_is_not_dropped(tmp_path):
    with pytest.raises(sw.ShardwellError, match='Parquet cannot hold column "day"'):
        sw.read(pa.table({"day": pa.array([[86_400_001]], pa.list_(pa.date64()))})).write(tmp_path)
