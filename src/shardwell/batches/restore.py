"""Gives plain batches their declared types back, dictionaries included."""

from collections.abc import Iterator, Mapping

import pyarrow as pa
import pyarrow.compute as pc

from shardwell.batches.convert import Path, convert
from shardwell.batches.types import is_any_list, leaf_types, map_children, plain_type

Categories = Mapping[Path, pa.Array]

# An unordered dictionary larger than this is a way of compressing, not a list of categories to keep.
_MOST_CATEGORIES = 1 << 15


class NarrowIndexError(Exception):
    """A column has more distinct values than its index type can number, as when files each bring their own."""

    def __init__(self, column: str) -> None:
        super().__init__(column)
        self.column = column

    def widen(self, schema: pa.Schema) -> pa.Schema:
        index = schema.get_field_index(self.column)
        return schema.set(index, schema.field(index).with_type(_widen(schema.field(index).type)))


class Restorer:
    """Dictionaries start from the input's categories, which keeps their order and their codes.

    With `cumulative`, each batch's dictionary extends the one before, as an Arrow file requires.
    """

    def __init__(self, schema: pa.Schema, categories: Categories, *, cumulative: bool = False) -> None:
        self._schema = schema
        self._fields = list(zip(schema.names, schema.types, strict=True))
        self._known = dict(categories)
        self._cumulative = cumulative

    def __call__(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        columns = [convert(batch.column(name), target, self._encode, (name,)) for name, target in self._fields]
        return pa.RecordBatch.from_arrays(columns, schema=self._schema)

    def _encode(self, values: pa.Array, target: pa.DataType, path: Path) -> pa.Array:
        known = convert(self._known.get(path, pa.nulls(0)), values.type)
        dictionary, indices = _number(values, known)
        if self._cumulative:
            self._known[path] = dictionary
        try:
            indices = indices.cast(target.index_type)
        except pa.ArrowInvalid:
            raise NarrowIndexError(path[0]) from None
        return pa.DictionaryArray.from_arrays(indices, convert(dictionary, target.value_type), ordered=target.ordered)


def _number(values: pa.Array, known: pa.Array) -> tuple[pa.Array, pa.Array]:
    """`known` followed by the values that it lacks, and each value's place in that."""
    distinct = pc.unique(values).drop_null()
    new = distinct.filter(pc.invert(pc.is_in(distinct, known)))
    dictionary = pa.concat_arrays([known, new.take(pc.array_sort_indices(new))])
    return dictionary, pc.index_in(values, dictionary, skip_nulls=True)


def find_categories(array: pa.Array, path: Path) -> Iterator[tuple[Path, pa.Array]]:
    if pa.types.is_dictionary(array.type):
        if array.type.ordered or len(array.dictionary) <= _MOST_CATEGORIES:
            yield path, convert(array.dictionary, plain_type(array.type))
    elif pa.types.is_struct(array.type):
        for field in array.type:
            yield from find_categories(array.field(field.name), (*path, field.name))
    elif is_any_list(array.type):
        yield from find_categories(array.values, path)


def has_dictionary(data_type: pa.DataType) -> bool:
    return any(map(pa.types.is_dictionary, leaf_types(data_type)))


def _widen(data_type: pa.DataType) -> pa.DataType:
    if pa.types.is_dictionary(data_type):
        return pa.dictionary(pa.int32(), data_type.value_type, data_type.ordered)
    return map_children(data_type, _widen)
