"""Kernels for tuples, lists, dicts and records, and for lookups in constant containers."""

import inspect
import operator
from datetime import date
from decimal import Decimal
from types import MemberDescriptorType, NoneType
from typing import Any

import numpy as np
import pyarrow.compute as pc

from raymr.data import buffers, tables
from raymr.vectorize import ir
from raymr.vectorize.conversion import from_values
from raymr.vectorize.ir import Constant, Method
from raymr.vectorize.merging import collect_lists, flatten_lists, scatter
from raymr.vectorize.operations.numbers import to_bools
from raymr.vectorize.operations.ranges import get_item_positions, get_slice_ranges
from raymr.vectorize.operations.table import (
    ANY,
    Call,
    Const,
    Value,
    register,
    register_without_kernel,
)
from raymr.vectorize.vectors import (
    MAX_ITEMS,
    CompositeVector,
    DictVector,
    FlatListVector,
    Indices,
    InstanceVector,
    ListVector,
    NumberVector,
    SequenceVector,
    StringVector,
    Vector,
    accumulate_lengths,
    check_size,
)

_TYPED = (NumberVector, StringVector, CompositeVector, ListVector)
_KEY_TYPES = (str, int, date)
_MIN_LOOKUP_LIMIT = 1024

register_without_kernel(sorted, slice)  # not `set`: building one for each row is slower than interpreting


@register((ir.build_tuple, ir.build_list), ANY, ...)
def _build_sequence(call: Call, *items: Value) -> Vector:
    value_type = tuple if call.operation is ir.build_tuple else list
    return SequenceVector(value_type, list(map(call.rows.to_vector, items)), call.rows.length)


@register(ir.build_dict, ANY, ...)
def _build_dict(call: Call, *operands: Value) -> Vector | None:
    keys = [key.value for key in operands[::2] if isinstance(key, Constant) and _is_column_name(key.value)]
    if 2 * len(keys) != len(operands):
        return None
    return DictVector.from_fields(dict(zip(keys, map(call.rows.to_vector, operands[1::2]))), call.rows.length)


def _is_column_name(key: Any) -> bool:
    return type(key) is str and key.isprintable()


@register(ir.build_instance, Const(type), ANY)
def _build_instance(call: Call, cls: type, state: Value) -> Vector:
    return InstanceVector(cls, [call.rows.to_vector(state)], call.rows.length)


@register(ir.require, bool)
def _require(call: Call, test: NumberVector) -> Value:
    call.guard(~test.values)
    return Constant(None)


@register(ir.require_immutable, (NumberVector, StringVector, tuple))
def _accept_immutable(call: Call, vector: Vector) -> Value:
    return Constant(None)


@register(operator.is_, ANY, Const(NoneType))
def _test_none(call: Call, value: Value, none: None) -> Vector | None:
    vector = call.rows.to_vector(value).resolve()
    if vector.value_type is object:  # It may hold None without marking it in `valid`.
        return None
    return to_bools(np.zeros(vector.length, bool) if vector.valid is None else ~vector.valid)


@register(operator.is_, bool, bool)
def _test_same_bool(call: Call, left: NumberVector, right: NumberVector) -> Vector:
    return to_bools(left.values == right.values)


@register(isinstance, _TYPED, Const((type, tuple)))
def _test_instance(call: Call, vector: Vector, classes: Any) -> Value:
    return Constant(issubclass(vector.value_type, classes))


@register((len, bool), (SequenceVector, DictVector))
def _count_components(call: Call, vector: CompositeVector) -> Value:
    return Constant(call.operation(vector.children))


@register((len, bool), ListVector)
def _count_items(call: Call, lists: ListVector) -> Vector:
    return NumberVector(int, lists.lengths) if call.operation is len else to_bools(lists.lengths > 0)


@register(operator.getitem, DictVector, Const(str))
def _get_field(call: Call, rows: DictVector, key: str) -> Vector | None:
    return rows.fields.get(key)


@register(Method("get"), DictVector, Const(str))
@register(Method("get"), DictVector, Const(str), ANY)
def _get_field_or_default(call: Call, rows: DictVector, key: str, default: Value | None = None) -> Value:
    return rows.fields.get(key, default or Constant(None))


@register(operator.contains, DictVector, Const(str))
def _test_field(call: Call, rows: DictVector, key: str) -> Value:
    return Constant(key in rows.keys)


def copy_as_row(record: Any) -> dict[str, Any]:
    """Return a new dict with the columns of `record`, which may also be a pair, a dataclass or a scalar."""
    return record.copy() if type(record) is dict else dict(tables.to_row(record))


@register((dict, Method("copy"), copy_as_row), DictVector)
def _copy_dicts(call: Call, rows: DictVector) -> Vector:
    return DictVector.from_fields(rows.fields, rows.length)


@register((ir.merge_dicts, operator.or_), dict, dict)
def _merge_dicts(call: Call, first: DictVector, second: DictVector) -> Vector:
    return DictVector.from_fields(first.fields | second.fields, first.length)


@register(ir.set_item, dict, Const(str), ANY)
def _set_field(call: Call, rows: DictVector, key: str, value: Value) -> Vector | None:
    fields = rows.fields | {key: call.rows.to_vector(value)}
    return DictVector.from_fields(fields, rows.length) if _is_column_name(key) else None


@register(ir.delete_item, DictVector, Const(str))
def _delete_field(call: Call, rows: DictVector, key: str) -> Vector | None:
    fields = rows.fields
    return DictVector.from_fields(fields, rows.length) if fields.pop(key, None) else None


@register(list, DictVector)
@register(ir.list_dict_view, DictVector, Const(str))
def _list_dict_view(call: Call, rows: DictVector, method: str = "keys") -> Vector:
    keys = [call.rows.to_vector(Constant(key)) for key in rows.keys]
    pairs: list[Vector] = [
        SequenceVector(tuple, list(pair), rows.length) for pair in zip(keys, rows.children)
    ]
    return SequenceVector(list, {"keys": keys, "values": rows.children, "items": pairs}[method], rows.length)


@register(ir.Attribute, InstanceVector)
def _get_instance_attribute(call: Call, instances: InstanceVector) -> Value | None:
    cls: Any = instances.value_type
    name, state = call.member_name, instances.children[0]
    member = inspect.getattr_static(cls, name, None)
    if cls.__getattribute__ not in (object.__getattribute__, tuple.__getattribute__):
        return None
    if issubclass(cls, tuple):
        is_field = type(member).__name__ == "_tuplegetter"
        return call.apply(operator.getitem, state, Constant(cls._fields.index(name))) if is_field else None
    is_stored = type(member) is MemberDescriptorType or not hasattr(type(member), "__get__")
    return call.apply(operator.getitem, state, Constant(name)) if is_stored else None


@register(list, InstanceVector)
@register(operator.getitem, InstanceVector, Const(int))
def _read_named_tuples(call: Call, instances: InstanceVector, *index: int) -> Value | None:
    cls = instances.value_type
    if any(getattr(cls, name, None) is not getattr(tuple, name) for name in ("__iter__", "__getitem__")):
        return None
    return call.apply(call.operation, instances.children[0], *map(Constant, index))


@register(operator.getitem, SequenceVector, Const(int))
def _get_component(call: Call, sequences: SequenceVector, index: int) -> Vector | None:
    return sequences.children[index] if -len(sequences.children) <= index < len(sequences.children) else None


@register(ir.get_slice, SequenceVector, Const((int, NoneType)), Const((int, NoneType)))
def _slice_components(call: Call, sequences: SequenceVector, start: int | None, stop: int | None) -> Vector:
    return SequenceVector(sequences.value_type, sequences.children[start:stop], sequences.length)


@register((list, tuple), SequenceVector)
def _convert_sequences(call: Call, sequences: SequenceVector) -> Vector:
    return SequenceVector(list if call.operation is list else tuple, sequences.children, sequences.length)


@register(operator.add, tuple, tuple)
def _concatenate_tuples(call: Call, left: SequenceVector, right: SequenceVector) -> Vector:
    return SequenceVector(tuple, left.children + right.children, left.length)


@register(operator.add, list, list)
def _concatenate_lists(call: Call, *parts: Vector) -> Vector:
    mask = call.get_unguarded_rows()
    return collect_lists([(mask, part, True) for part in parts], call.rows.length)


@register(list, ListVector)
def _copy_lists(call: Call, lists: ListVector) -> Vector:
    return lists if lists.valid is None else ListVector(lists.items, lists.starts, lists.ends)


@register(operator.getitem, ListVector, Const(int))
def _get_item_of_every_list(call: Call, lists: ListVector, index: int) -> Vector | None:
    if not -lists.min_length <= index < lists.min_length:
        return None
    return lists.items.take((lists.starts if index >= 0 else lists.ends) + index)


@register(operator.getitem, SequenceVector, int)
def _choose_component(call: Call, sequences: SequenceVector, indices: NumberVector) -> Vector:
    starts = np.zeros(indices.length, np.int64)
    positions, _ = get_item_positions(call, starts, starts + len(sequences.children), indices)
    is_live = call.get_unguarded_rows()
    groups = [np.flatnonzero(is_live & (positions == index)) for index in range(len(sequences.children))]
    parts = [(rows, child.take(rows)) for rows, child in zip(groups, sequences.children)]
    return scatter(sequences.length, parts)


@register(operator.getitem, ListVector, int)
def _get_item(call: Call, lists: ListVector, indices: NumberVector) -> Vector | None:
    positions, _ = get_item_positions(call, lists.starts, lists.ends, indices)
    return lists.items.take(positions) if lists.items.length else None


@register(ir.get_slice, ListVector, ANY, ANY)
def _slice_lists(call: Call, lists: ListVector, start: Value, stop: Value) -> Vector | None:
    ranges = get_slice_ranges(call, lists.starts, lists.ends, start, stop)
    return None if ranges is None else ListVector(lists.items, *ranges)


@register(tuple, ListVector)
def _convert_lists_to_tuples(call: Call, lists: ListVector) -> Vector | None:
    lengths = lists.lengths[call.get_unguarded_rows()]
    if not len(lengths) or np.ptp(lengths) or lengths[0] > 64:
        return None
    positions = (np.minimum(lists.starts + index, lists.items.length - 1) for index in range(lengths[0]))
    return SequenceVector(tuple, list(map(lists.items.take, positions)), lists.length)


@register(ir.list_range, int)
@register(ir.list_range, int, int)
def _list_range(call: Call, *bounds: NumberVector) -> Vector | None:
    if max(bound.magnitude for bound in bounds) > MAX_ITEMS:
        return None
    starts = bounds[0].values if len(bounds) == 2 else 0
    lengths = np.maximum(bounds[-1].values - starts, 0) * call.get_unguarded_rows()
    check_size((offsets := accumulate_lengths(lengths))[-1], MAX_ITEMS)
    return FlatListVector(
        NumberVector(int, np.arange(offsets[-1]) + np.repeat(starts - offsets[:-1], lengths)), offsets
    )


@register(ir.list_zip, list, list, ...)
def _list_zip(call: Call, *sequences: Vector) -> Vector:
    lists = [flatten_lists(each, call.get_unguarded_rows()) for each in sequences]
    lengths = np.minimum.reduce([each.lengths for each in lists])
    parts = [ListVector(each.items, each.starts, each.starts + lengths).compact(None) for each in lists]
    return FlatListVector(
        SequenceVector(tuple, [part.items for part in parts], parts[0].items.length), parts[0].offsets
    )


def _find_keys(call: Call, container: Any, keys: Vector) -> tuple[Any, Indices, Vector] | None:
    """Return whether each of `keys` is in `container`, its index there, and a dict's values by index."""
    if len(container) > max(_MIN_LOOKUP_LIMIT, keys.length):  # Arrow would hash all of it for every batch.
        return None
    cache_key = id(container), keys.value_type
    if cache_key not in call.rows.cache:
        candidates = [key for key in container if type(key) is keys.value_type]
        # A bool, float or decimal may equal an int.
        has_other_numbers = keys.value_type is int and {bool, float, Decimal} & set(map(type, container))
        value_set = from_values(candidates)
        values = from_values([container[key] for key in candidates] if type(container) is dict else [])
        is_usable = not has_other_numbers and value_set.resolve().value_type is keys.value_type
        call.rows.cache[cache_key] = container, value_set.to_arrow() if is_usable else None, values
    _, value_set, values = call.rows.cache[cache_key]
    if value_set is None:
        return None
    found = pc.index_in(
        keys.array if isinstance(keys, StringVector) else keys.to_arrow().cast(value_set.type), value_set
    )
    is_found = buffers.to_mask(found.is_valid())
    return is_found, buffers.to_numpy(found).astype(np.int64) * is_found, values


@register(operator.contains, Const((set, frozenset, dict, tuple, list)), _KEY_TYPES)
def _test_membership(call: Call, container: Any, keys: Vector) -> Vector | None:
    match = _find_keys(call, container, keys)
    return None if match is None else to_bools(match[0])


@register((operator.getitem, Method("get")), Const(dict), _KEY_TYPES)
@register(Method("get"), Const(dict), _KEY_TYPES, ANY)
def _look_up(
    call: Call, mapping: dict[Any, Any], keys: Vector, default: Value | None = None
) -> Vector | None:
    if (match := _find_keys(call, mapping, keys)) is None:
        return None
    is_found, indices, values = match
    if call.operation is operator.getitem:
        call.guard(~is_found)
        return values.resolve().take(indices)
    return call.choose(is_found, values.resolve().take(indices), default or Constant(None))


@register(operator.getitem, Const((tuple, list)), int)
def _look_up_index(call: Call, sequence: Any, indices: NumberVector) -> Vector | None:
    if not sequence:
        return None
    if id(sequence) not in call.rows.cache:
        call.rows.cache[id(sequence)] = sequence, from_values(list(sequence)).resolve()
    starts = np.zeros(indices.length, np.int64)
    return call.rows.cache[id(sequence)][1].take(
        get_item_positions(call, starts, starts + len(sequence), indices)[0]
    )
