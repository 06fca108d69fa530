"""Parses Examples into Arrow columns."""

import functools
import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from shardwell import extras
from shardwell.batches import dense
from shardwell.batches.convert import convert
from shardwell.batches.types import is_any_list, is_extension
from shardwell.formats.tfrecord.features import BYTES, FLOATS, INTEGERS, ITEM_TYPES, is_raw_tensor

_LISTS = {"bytes_list": BYTES, "float_list": FLOATS, "int64_list": INTEGERS}
_INFERRED_ITEMS = ITEM_TYPES | {BYTES: pa.binary()}


@functools.cache
def _example_class() -> Any:
    """`tf.train.Example`, in a pool of its own so that it never clashes with TensorFlow's."""
    extras.require("google.protobuf", extra="tfrecord", feature="TFRecord")
    from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

    field = descriptor_pb2.FieldDescriptorProto
    proto = descriptor_pb2.FileDescriptorProto(name="example.proto", syntax="proto3")
    feature = proto.message_type.add(name="Feature")
    feature.oneof_decl.add(name="kind")
    for (name, number), item in zip(
        _LISTS.items(), (field.TYPE_BYTES, field.TYPE_FLOAT, field.TYPE_INT64), strict=True
    ):
        proto.message_type.add(name=name).field.add(name="value", number=1, label=field.LABEL_REPEATED, type=item)
        feature.field.add(name=name, number=number, type_name=f".{name}", oneof_index=0)
    features = proto.message_type.add(name="Features")
    entry = features.nested_type.add(name="FeatureEntry", options={"map_entry": True})
    entry.field.add(name="key", number=1, type=field.TYPE_STRING)
    entry.field.add(name="value", number=2, type_name=".Feature")
    features.field.add(name="feature", number=1, label=field.LABEL_REPEATED, type_name=".Features.FeatureEntry")
    proto.message_type.add(name="Example").field.add(name="features", number=1, type_name=".Features")
    pool = descriptor_pool.DescriptorPool()
    pool.Add(proto)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("Example"))


def parse(record: bytes) -> Any:
    example = _example_class()
    from google.protobuf.message import DecodeError

    try:
        return example.FromString(record).features.feature
    except DecodeError:
        raise pa.ArrowInvalid("a record is not a tf.train.Example") from None


def infer_schema(records: Iterable[bytes]) -> pa.Schema:
    """A feature that never has more than one value is a plain column. Features come in the order of their names."""
    kinds: dict[str, str | None] = {}
    lists: set[str] = set()
    for number, record in enumerate(records):
        for name, feature in parse(record).items():
            kind = feature.WhichOneof("kind")
            if kind and kinds.get(name) not in (None, kind):
                raise pa.ArrowInvalid(f'feature "{name}" is a {kind} in record {number}, but a {kinds[name]} before')
            kinds[name] = kind or kinds.get(name)
            if kind and len(getattr(feature, kind).value) > 1:
                lists.add(name)
    items = {name: _INFERRED_ITEMS[_LISTS[kind]] if kind else pa.null() for name, kind in sorted(kinds.items())}
    return pa.schema({name: pa.list_(item) if name in lists else item for name, item in items.items()})


def decode(records: Sequence[bytes], fields: pa.Schema) -> pa.RecordBatch:
    examples = list(map(parse, records))
    return pa.record_batch({field.name: _column(examples, field.name, field.type) for field in fields})


def _column(examples: list[Any], name: str, target: pa.DataType) -> pa.Array:
    item_type, rows = pa.null(), []
    for example in examples:
        kind = example[name].WhichOneof("kind") if name in example else None
        item_type = ITEM_TYPES[_LISTS[kind]] if kind else item_type
        rows.append(getattr(example[name], kind).value[:] if kind else None)
    if is_raw_tensor(target) and item_type == ITEM_TYPES[BYTES]:
        return _tensors([row[0] if row else None for row in rows], name, target)
    stored = target.storage_type if is_extension(target) else target
    if is_any_list(stored):
        lists = pa.array(rows, pa.large_list(item_type))
        return pa.LargeListArray.from_arrays(
            lists.offsets, _typed(lists.values, stored.value_type), mask=lists.is_null()
        )
    if any(row and len(row) > 1 for row in rows):
        raise pa.ArrowInvalid(f'feature "{name}" has several values, so it needs a list type')
    return _typed(pa.array([row[0] if row else None for row in rows], item_type), stored)


def _typed(items: pa.Array, target: pa.DataType) -> pa.Array:
    """The steps that a plain cast lacks. The source does the rest."""
    if not len(items):
        return pa.nulls(0, target)
    if pa.types.is_integer(items.type) and dense.is_time(target):
        return dense.from_ticks(items, target)
    return convert(items, pa.string()) if pa.types.is_decimal(target) and items.type == ITEM_TYPES[BYTES] else items


def _tensors(rows: list[bytes | None], name: str, target: pa.DataType) -> pa.Array:
    dtype, size = dense.numpy_type(target.value_type), math.prod(target.shape)
    if any(row is not None and len(row) != size * dtype.itemsize for row in rows):
        raise pa.ArrowInvalid(f'feature "{name}" does not have the size of {target}')
    blank = bytes(size * dtype.itemsize)
    leaves = dense.from_rows(np.frombuffer(b"".join(blank if row is None else row for row in rows), dtype))
    valid = pa.py_buffer(np.packbits([row is not None for row in rows], bitorder="little"))
    return pa.Array.from_buffers(target.storage_type, len(rows), [valid], children=[leaves])
