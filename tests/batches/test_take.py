import numpy as np
import pyarrow as pa
from hypothesis import given
from hypothesis import strategies as st

from shardwell.batches.take import take
from tests.support import tables


@given(
    kind=st.sampled_from([pa.list_(pa.int8()), pa.large_list(pa.float64()), pa.list_(pa.uint32())]),
    nulls=st.sampled_from([0, 0.02, 1]),
    offset=st.integers(0, 9),
    rows=st.lists(st.integers(0, 9)),
    seed=st.integers(0, 99),
)
def test_agrees_with_arrow(kind, nulls, offset, rows, seed):
    (batch,) = tables.random_table([kind], 20, seed, nulls).slice(offset).to_batches()
    taken = take(batch, np.array(rows, np.int64))
    taken.validate(full=True)
    assert taken.equals(batch.take(pa.array(rows, pa.int64())))


def test_list_over_sliced_items():
    lists = pa.ListArray.from_arrays([0, 1, 3], pa.array(range(10), pa.int16())[5:])
    assert take(pa.record_batch({"a": lists}), np.array([1, 0]))["a"].to_pylist() == [[6, 7], [5]]
