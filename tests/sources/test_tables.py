import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import shardwell as sw
from tests.support.data import ids, numbered


@pytest.mark.parametrize("output_format", ["parquet", "arrow"])
def test_pandas_types_come_back(tmp_path, output_format):
    frame = pd.DataFrame(
        {
            "id": range(4),
            "size": pd.Categorical(["L", "S", None, "L"], categories=["S", "M", "L"], ordered=True),
            "count": pd.array([1, None, 3, 4], dtype="Int64"),
            "text": ["a", None, "c", "d"],
            "at": pd.date_range("2020-01-01", periods=4, tz="Asia/Tokyo"),
            "month": pd.period_range("2020-01", periods=4, freq="M"),
        }
    )
    result = sw.read(frame).shuffle().write(tmp_path, 3, output_format).to_pandas()
    pd.testing.assert_frame_equal(result.sort_values("id", ignore_index=True), frame)


def test_pandas_bins_become_intervals(tmp_path):
    frame = pd.DataFrame({"id": range(4), "bin": pd.cut([9, 1, 5, 1], [0, 3, 6, 10])})
    result = sw.read(frame).shuffle().write(tmp_path, 1).to_pandas()
    pd.testing.assert_frame_equal(
        result.sort_values("id", ignore_index=True), frame.astype({"bin": "interval[int64, right]"})
    )


def test_only_a_named_index_is_data():
    frame = pd.DataFrame({"x": [1, 2]}, index=[7, 9])
    assert list(sw.read(frame)) == [{"x": 1}, {"x": 2}]
    assert ids(sw.read(frame.rename_axis("id"))) == [7, 9]


def test_mixed_pandas_column_is_named():
    with pytest.raises(sw.ShardwellError, match="column mixed"):
        sw.read(pd.DataFrame({"mixed": [1, "a"]}))


def test_polars(tmp_path):
    frame = pl.DataFrame(
        {"id": [0, 1, 2], "tags": [["a"], [], None], "kind": ["x", "y", "x"]}, schema_overrides={"kind": pl.Categorical}
    )
    assert sorted(sw.read(frame).shuffle().write(tmp_path, 2), key=lambda row: row["id"]) == frame.to_dicts()
    with pytest.raises(sw.ShardwellError, match="collect"):
        sw.read(frame.lazy())


def test_order_ignores_how_a_table_is_chunked():
    table = numbered(20_000)
    chunked = pa.Table.from_batches(table.to_batches(777))
    assert ids(sw.read(chunked).shuffle()) == ids(sw.read(table).shuffle())


def test_other_objects_are_refused():
    with pytest.raises(sw.ShardwellError, match="got dict"):
        sw.read({"id": [1]})
