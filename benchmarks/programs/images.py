"""Shuffles a table of paths, decodes each picture to 224 x 224 x 3, and writes 4 shards: images.py PROGRAM SRC OUT."""

import functools
import sys
from pathlib import Path
from typing import Any

SIZE = (224, 224)


def shardwell(source: Path, out: Path, output_format: str = "arrow") -> None:
    import shardwell as sw

    pictures = sw.read(source).shuffle().map(sw.images.Decode("path", SIZE))
    pictures.write(out, shards=4, format=output_format, workers=2, memory="128MB")


def datasets(source: Path, out: Path) -> None:
    """With a declared array type and its own Arrow files as the shards, which is the fastest that it goes."""
    import datasets
    import numpy as np
    from PIL import Image, ImageOps

    def decode(row: dict[str, Any]) -> dict[str, Any]:
        with Image.open(row["path"]) as image:
            upright = ImageOps.exif_transpose(image).convert("RGB")
            return {"image": np.asarray(upright.resize(SIZE, Image.Resampling.BILINEAR))}

    paths = datasets.Dataset.from_parquet(f"{source}/*.parquet", cache_dir=str(out / "cache")).shuffle(seed=0)
    features = datasets.Features({**paths.features, "image": datasets.Array3D((*SIZE, 3), "uint8")})
    paths.map(decode, features=features, num_proc=2).save_to_disk(out / "shards", num_shards=4)


if __name__ == "__main__":
    tfrecord = functools.partial(shardwell, output_format="tfrecord")
    {"shardwell": shardwell, "tfrecord": tfrecord, "datasets": datasets}[sys.argv[1]](*map(Path, sys.argv[2:]))
