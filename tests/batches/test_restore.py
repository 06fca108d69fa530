import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

import shardwell as sw


@pytest.mark.parametrize("output_format", ["parquet", "arrow"])
def test_files_with_more_categories_together_than_their_index_holds(tmp_path, output_format):
    (tmp_path / "in").mkdir()
    words = [f"word{number}" for number in range(300)]
    for start in (0, 100, 200):
        column = pa.array(words[start : start + 100], pa.dictionary(pa.int8(), pa.string()))
        pq.write_table(pa.table({"word": column}), tmp_path / "in" / f"{start}.parquet")
    source = sw.read(tmp_path / "in")
    assert source.to_arrow()["word"].to_pylist() == words
    result = source.shuffle().write(tmp_path / "out", 2, output_format).to_arrow()["word"]
    assert result.type == pa.dictionary(pa.int32(), pa.string())
    assert sorted(result.to_pylist()) == sorted(words)


@pytest.mark.parametrize(
    "column",
    [
        pa.array(["a long string that is not inlined", None, "b"], pa.string_view()),
        pa.array([[b"a"], None, [b"", None]], pa.list_(pa.binary_view())),
        pa.array([[1, 2], None, []], pa.list_view(pa.int32())),
        pc.run_end_encode(pa.array(["a", "a", None])),
        pa.array([b"0" * 16, None, b"1" * 16], pa.uuid()),
        pa.array([[1, 2, 3, 4]] * 3, pa.fixed_shape_tensor(pa.uint8(), [2, 2])),
        pa.array([1.5, None, 2], pa.float32()).cast(pa.float16()),
    ],
    ids=lambda column: str(column.type),
)
def test_rare_types_survive_a_shuffle(tmp_path, column):
    table = pa.table({"id": range(3), "rare": column})
    result = sw.read(table).shuffle().write(tmp_path, 2, "arrow").to_arrow()
    assert result.schema == table.schema
    assert sorted(result.to_pylist(), key=lambda row: row["id"]) == table.to_pylist()
