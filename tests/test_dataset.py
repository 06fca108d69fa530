import pickle

import numpy as np
import pyarrow.compute as pc
import pytest

import shardwell as sw
from tests.support.command import run_python
from tests.support.data import ids, numbered, spoil, write_files

TABLE = numbered(3000)


@pytest.fixture(params=["files", "table"])
def source(request, tmp_path):
    return sw.read(TABLE if request.param == "table" else write_files(tmp_path, TABLE, [1200, 0, 1800]))


def test_looking(source):
    assert len(source) == source.count() == 3000
    assert source.schema == TABLE.schema
    assert source.head(3).equals(TABLE.slice(0, 3))
    assert source.to_arrow().equals(TABLE)
    assert source.to_pandas()["amount"].tolist() == TABLE["amount"].to_pylist()
    assert list(source) == TABLE.to_pylist()


@pytest.mark.parametrize("index", [0, 1199, 1200, np.int64(2999), -1, -3000])
def test_row_by_number(source, index):
    assert source[index] == TABLE.to_pylist()[index]
    assert source.shuffle(1)[index]["id"] == ids(source.shuffle(1))[index]


def test_bad_row_numbers(source):
    for index in (3000, -3001):
        with pytest.raises(IndexError, match="outside a dataset of 3,000 rows"):
            source[index]
    with pytest.raises(TypeError, match="takes a row number"):
        source["id"]


def test_length_is_known_without_reading(tmp_path):
    source = sw.read(write_files(tmp_path, TABLE))
    train = source.split({"train": 0.5, "valid": 0.5})["train"]
    expected = len(ids(train))
    spoil(*source.files)
    assert len(source.shuffle().limit(10).select("id")) == 10
    assert len(source.sample(25)) == 25
    assert len(train) == expected


def test_length_after_a_filter_is_a_type_error(source):
    few = source.filter(pc.field("id") < 4)
    for ask in (len, lambda dataset: dataset[0]):
        with pytest.raises(TypeError, match=r"unknown until filter has run. Call count\(\)"):
            ask(few)
    assert few.count() == len(list(few)) == 4


def test_select_and_drop(source):
    assert source.select("history", "id").to_arrow().equals(TABLE.select(["history", "id"]))
    assert source.drop("label", "history").to_arrow().equals(TABLE.select(["id", "amount"]))
    assert source.filter(pc.field("label") == 2).select("id").head(1).to_pylist() == [{"id": 2000}]
    assert source.schema == TABLE.schema


@pytest.mark.parametrize(
    "use",
    [
        lambda data: data.select("amuont"),
        lambda data: data.drop("Amount"),
        lambda data: data.filter(pc.field("ammount") > 1),
        lambda data: data.split({"a": 1}, by="amont"),
    ],
)
def test_unknown_column_suggests_the_near_name(source, use):
    with pytest.raises(sw.ShardwellError, match=r'no column "\w+". Did you mean "amount"\?'):
        use(source)


def test_dropped_column_is_gone_for_later_steps(source):
    with pytest.raises(sw.ShardwellError, match='no column "label"'):
        source.drop("label").filter(pc.field("label") > 1)


def test_only_written_datasets_have_shards(source):
    with pytest.raises(sw.ShardwellError, match="only a written dataset"):
        _ = source.shards


def test_pickles(source):
    chain = source.filter(pc.field("id") > 5).shuffle(2).split({"a": 0.5, "b": 0.5})["a"].limit(20)
    assert ids(pickle.loads(pickle.dumps(chain))) == ids(chain)


def test_neither_import_nor_a_shuffle_loads_an_optional_package(tmp_path):
    code = "import sys, shardwell as sw; sw.read(sys.argv[1]).shuffle().write(sys.argv[2], 2); print(*sys.modules)"
    loaded = set(run_python(code, write_files(tmp_path / "in", TABLE), tmp_path / "out").split())
    assert "pyarrow" in loaded
    assert not loaded & {"torch", "pandas", "polars", "PIL", "typer", "rich", "google.protobuf", "safetensors"}
