"""A table of picture paths and labels, shuffled and decoded into 4 equal TFRecord files.

    python examples/images_to_tfrecord.py OUT [PICTURES]

PICTURES is a folder of JPEG and PNG files, each labelled by its subfolder. Without it, scikit-learn's photographs are
used. Stop it at any moment and run it again: it goes on where it was.
"""

import sys
from pathlib import Path

import pyarrow as pa

import shardwell as sw


def sample_pictures() -> Path:
    from sklearn.datasets import load_sample_images

    return Path(load_sample_images().filenames[0]).parent


def list_pictures(root: Path) -> pa.Table:
    paths = sorted(
        path.relative_to(root) for path in root.rglob("*") if path.suffix.lower() in (".jpg", ".jpeg", ".png")
    )
    labels = {folder: label for label, folder in enumerate(sorted({path.parent for path in paths}))}
    return pa.table({"path": [path.as_posix() for path in paths], "label": [labels[path.parent] for path in paths]})


out = sys.argv[1]
root = Path(sys.argv[2]) if sys.argv[2:] else sample_pictures()

decode = sw.images.Decode("path", size=(224, 224), fit="crop", root=root)
pictures = sw.read(list_pictures(root)).shuffle(seed=0).map(decode, on_error="skip", max_errors=100)
train = pictures.write(out, shards=4, format="tfrecord", memory="512MB")

print("rows in each shard:", [len(shard) for shard in train.shards])
print("a batch of images:", next(iter(sw.Loader(train, 2, batch_format="numpy")))["image"].shape)
