import pyarrow as pa
import pyarrow.compute as pc
import pytest

import shardwell as sw
from tests.support.data import ids, numbered, write_files


def column(dataset, name="x"):
    table = dataset.to_arrow()
    assert table.schema == dataset.schema
    return table[name]


def test_cast():
    source = sw.read(numbered(3)).cast(
        {"id": "int8", "history": pa.list_(pa.float32()), "label": pa.dictionary(pa.int8(), pa.string())}
    )
    assert column(source, "id").type == pa.int8()
    assert source[2] == {"id": 2, "label": "0", "amount": 1.0, "history": [2.0, 2.0]}


@pytest.mark.parametrize(
    ("values", "kind"), [([300], "int8"), ([0.5], "int64"), ([1e300], "float32"), (["a"], "float32"), ([[1]], "int64")]
)
def test_cast_that_loses_a_value_names_the_column(values, kind):
    with pytest.raises(sw.ShardwellError, match=r'cast: column "x" .* cannot become'):
        sw.read(pa.table({"x": values})).cast({"x": kind}).to_arrow()


def test_cast_nested_lists_to_a_tensor_and_back():
    rows, tensor = [[[1, 2, 3], [4, 5, 6]], None], pa.fixed_shape_tensor(pa.uint8(), [2, 3])
    tensors = sw.read(pa.table({"x": rows})).cast({"x": tensor})
    assert column(tensors).to_pylist() == [[1, 2, 3, 4, 5, 6], None]
    assert column(tensors.cast({"x": pa.list_(pa.list_(pa.int64()))})).to_pylist() == rows


def test_statistics_do_not_rule_out_changed_columns(tmp_path):
    source = sw.read(write_files(tmp_path, pa.table({"id": [9, 10, 11]}))).cast({"id": "string"})
    assert ids(source.filter(pc.field("id") > "5")) == ["9"]


@pytest.mark.parametrize(
    ("values", "filler", "expected"),
    [
        (pa.array([1, None], pa.int8()), 0, [1, 0]),
        ([1.5, None], 0, [1.5, 0]),
        (pa.array(["a", None]).dictionary_encode(), "?", ["a", "?"]),
        (pa.nulls(2), 7, [7, 7]),
        ([[1, None], None], 0, [[1, 0], []]),
        ([[1], None], [8, 9], [[1], [8, 9]]),
        ([[1], None], [], [[1], []]),
        (pa.array([[1, None], None], pa.list_(pa.int8(), 2)), 0, [[1, 0], [0, 0]]),
        ([{"a": None, "b": "x"}, None], {"a": 0}, [{"a": 0, "b": "x"}, {"a": 0, "b": None}]),
    ],
)
def test_fill_null(values, filler, expected):
    assert column(sw.read(pa.table({"x": values})).fill_null({"x": filler})).to_pylist() == expected


@pytest.mark.parametrize(("values", "filler"), [([1], 0.5), (pa.array([1], pa.uint8()), -1), (["a"], 0), ([1], None)])
def test_filler_that_does_not_fit_is_refused_at_once(values, filler):
    with pytest.raises(sw.ShardwellError, match='does not fit column "x"'):
        sw.read(pa.table({"x": values})).fill_null({"x": filler})


def test_stack(tmp_path):
    pairs = pa.array([[3, 4], [5, 6]], pa.list_(pa.int8(), 2))
    table = pa.table({"a": [2**24 + 1, None], "id": [0, 1], "b": [True, False], "pair": pairs})
    stacked = sw.read(write_files(tmp_path, table)).stack(["b", "a", "pair"], "x")
    assert stacked.schema == pa.schema({"id": pa.int64(), "x": pa.list_(pa.float32(), 4)})
    assert column(stacked.select("x")).to_pylist() == [[1, 2**24, 3, 4], [0, None, 5, 6]]
    assert ids(stacked.select("id")) == [0, 1]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((["history"], "x"), "not numbers of one shape"),
        ((["amount"], "id"), "already a column"),
        ((["amount"], "x", "int8"), "does not fit"),
    ],
)
def test_bad_stack(arguments, message):
    with pytest.raises(sw.ShardwellError, match=message):
        sw.read(numbered(3)).stack(*arguments).to_arrow()
