import pyarrow as pa
import pytest

import shardwell as sw
from tests.support.data import ids, numbered, write_files

SHARES = {"train": 0.8, "valid": 0.15, "test": 0.05}


def test_splits_are_disjoint_complete_and_near_their_shares(tmp_path):
    source = sw.read(write_files(tmp_path, numbered(20_000), [7000, 13_000]))
    parts = {name: ids(part) for name, part in source.split(SHARES).items()}
    assert sorted(each for part in parts.values() for each in part) == list(range(20_000))
    assert {name: len(part) / 20_000 for name, part in parts.items()} == pytest.approx(SHARES, abs=0.01)
    assert ids(source.split(SHARES, seed=1)["test"]) != parts["test"]
    assert sorted(ids(source.shuffle(9).split(SHARES)["test"])) == parts["test"]


def test_second_split_with_the_same_seed_is_fair():
    valid = sw.read(numbered(20_000)).split(SHARES)["valid"]
    assert len(valid.split({"a": 0.5, "b": 0.5})["a"]) / len(valid) == pytest.approx(0.5, abs=0.03)


@pytest.mark.parametrize("kind", [pa.int32(), pa.float64(), pa.string(), pa.date32(), pa.decimal128(12, 2)], ids=str)
def test_a_user_stays_on_one_side(kind):
    users = pa.array([None if row % 50 == 0 else row % 300 for row in range(3000)], pa.int32()).cast(kind)
    sides = sw.read(pa.table({"user": users})).split({"a": 0.5, "b": 0.5}, by="user")
    a, b = (side.to_arrow()["user"].to_pylist() for side in sides.values())
    assert not set(a) & set(b)
    assert len(a) + len(b) == 3000
    assert 1200 < len(a) < 1800


def test_side_depends_on_the_value_not_on_its_type_or_place():
    def side(values):
        return set(
            sw.read(pa.table({"u": values})).split({"a": 0.5, "b": 0.5}, by="u")["a"].to_arrow()["u"].to_pylist()
        )

    assert side(pa.array(range(-50, 50), pa.int8())) == side(pa.array(range(49, -51, -1), pa.int64()))
    names = pa.array(list("abcdefghijklmnop"))
    assert side(names) == side(names[::-1].dictionary_encode()) == side(names.cast(pa.large_string()))


@pytest.mark.parametrize("shares", [{}, {"a": 0.5}, {"a": 80, "b": 20}, {"a": 1.5, "b": -0.5}, {"a": "1"}, [0.5, 0.5]])
def test_bad_shares(shares):
    with pytest.raises(sw.ShardwellError, match="shares that add up to 1"):
        sw.read(numbered(3)).split(shares)
