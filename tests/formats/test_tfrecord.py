import json
import re

import numpy as np
import pyarrow as pa
import pytest

import shardwell as sw
from tests.support.command import tensorflow
from tests.support.data import ROOT, numbered, public_files

BOTH_WAYS = """
import glob, json, tensorflow as tf
for folder, compression in [("plain", ""), ("gzip", "GZIP")]:
    rows = []
    for record in tf.data.TFRecordDataset(sorted(glob.glob(folder + "/shard-*")), compression):
        features = tf.train.Example.FromString(record.numpy()).features.feature
        rows.append({name: list(getattr(each, each.WhichOneof("kind")).value) for name, each in features.items()})
    print(json.dumps(rows, default=bytes.decode))
with tf.io.TFRecordWriter("theirs.tfrecord") as writer:
    for values in ([-1, 2], [3]):
        example = tf.train.Example()
        example.features.feature["ints"].int64_list.value.extend(values)
        example.features.feature["name"].bytes_list.value.append("é".encode())
        example.features.feature["score"].float_list.value.extend(values[1:])
        writer.write(example.SerializeToString())
"""


@pytest.mark.usefixtures("miniature")
def test_tensorflow_reads_ours_and_we_read_its(tmp_path):
    table = numbered(600).append_column("text", [["é" * row if row % 7 else None for row in range(600)]])
    table = table.append_column("wide", [[(-1) ** row * 2 ** (row % 63) for row in range(600)]])
    sw.read(table).write(tmp_path / "plain", 2, "tfrecord")
    sw.read(table).write(tmp_path / "gzip", 1, "tfrecord.gz", workers=3)
    expected = [
        {key: value if isinstance(value, list) else [value] for key, value in row.items() if value is not None}
        for row in table.to_pylist()
    ]
    assert list(map(json.loads, tensorflow(BOTH_WAYS, tmp_path).splitlines())) == [expected, expected]
    assert list(sw.read(tmp_path / "theirs.tfrecord", schema={"name": "string"})) == [
        {"ints": [-1, 2], "name": "é", "score": 2},
        {"ints": [3], "name": "é", "score": None},
    ]


def test_the_manuals_tensorflow_example(tmp_path):
    images = np.random.default_rng(0).integers(0, 256, (5, 4, 6, 3), np.uint8)
    table = pa.table({"label": range(5), "image": pa.FixedShapeTensorArray.from_numpy_ndarray(images)})
    sw.read(table).write(tmp_path / "pictures", 2, "tfrecord")
    code, *_ = re.findall(
        r"```python tensorflow\n(.*?)```", (ROOT / "docs" / "formats.md").read_text("utf-8"), re.DOTALL
    )
    printed = tensorflow(code + "print([[image.numpy().tolist(), int(label)] for image, label in dataset])", tmp_path)
    assert json.loads(printed) == [[image.tolist(), label] for label, image in enumerate(images)]


@pytest.mark.parametrize("place", [3, 9, 20, -1])
def test_checksums_are_verified(tmp_path, place):
    (path,) = sw.read(numbered(3)).write(tmp_path, 1, "tfrecord").files
    with open(path, "r+b") as shard:
        data = bytearray(shard.read())
        data[place] ^= 1
        shard.seek(0)
        shard.write(data)
    with pytest.raises(sw.ShardwellError, match=r"as TFRecord: .*record [02] fails its checksum"):
        sw.read(tmp_path).to_arrow()


@pytest.mark.parametrize("path", public_files("tfrecord", "*.gz"))
def test_public_files(path, tmp_path):
    table = sw.read(path).to_arrow()
    assert table.num_rows == {"penguins": 234, "taxi": 5012}[path.name.partition(".")[0]]
    assert sw.read(path).write(tmp_path, 2, "tfrecord").to_arrow().equals(table)
