"""Nodes that shuffle records by key and reduce each group."""

from collections.abc import Sequence
from dataclasses import field
from typing import Any, Literal

import pyarrow as pa

from raymr.data import keys
from raymr.planning.logical.node import KeyColumns, Node, SortKey, format_key, list_columns, logical_node
from raymr.planning.schema import Projection, RowSchema, make_projection, validate_columns
from raymr.runtime.functions import SerializedFunction


@logical_node
class GroupNode(Node):
    """Base class. Without `by`, the records are pairs."""

    is_streaming = False

    by: KeyColumns | None = None
    order_by: SortKey = ()
    descending: tuple[bool, ...] = ()
    partitions: int | None = None
    partitioner: SerializedFunction | None = None
    is_input_partitioned: bool = False
    """Whether the input is already partitioned by the key, so that no shuffle is required."""

    @property
    def key(self) -> KeyColumns:
        return "key" if self.by is None else self.by

    @property
    def unsplittable_reason(self) -> str | None:
        """Why a group cannot be reduced in parts, and what would allow it. None if it can."""
        if self.order_by:
            return "With order_by=, a group must be sorted before it is reduced. Remove it to split groups."
        return None

    @property
    def calls_user_code(self) -> bool:
        return True

    def get_details(self) -> list[str]:
        exchange = "already partitioned" if self.is_input_partitioned else "shuffle"
        return [
            f"{exchange} {format_key('by', self.key)}".rstrip(),
            format_key("ordered by", self.order_by),
            f"{self.partitions:,} partition{'s' * (self.partitions != 1)}" if self.partitions else "",
            "whole groups" if self.unsplittable_reason else "combined first",
        ]

    def validate(self) -> None:
        validate_columns(self.input_schema, [*list_columns(self.by), *list_columns(self.order_by)])


@logical_node
class ReduceNode(GroupNode):
    operator_id = "reduce"

    reducer: SerializedFunction
    combiner: SerializedFunction | None = None
    aggregation: str | None = field(default=None, compare=False)
    """The built-in aggregation that the functions equal on integer values, if any."""

    @property
    def unsplittable_reason(self) -> str | None:
        if self.combiner is None:
            return "A reducer must see a whole group. Give it a combiner=, or use an aggregator, to split it."
        return super().unsplittable_reason

    def get_label(self) -> str:
        return f"reduce({self.reducer.name})"

    def get_details(self) -> list[str]:
        if self.aggregation:
            return [
                *super().get_details(),
                "interpreted: its input is not known to be pairs with integer values",
            ]
        return [*super().get_details(), "interpreted: it is not a plain sum, count, minimum or maximum"]


@logical_node
class MapGroupsNode(GroupNode):
    operator_id = "map_groups"

    function: SerializedFunction

    @property
    def unsplittable_reason(self) -> str:
        return "map_groups must see a whole group. Use aggregate, or reduce with a combiner=, to split it."

    def get_label(self) -> str:
        return f"map_groups({self.function.name})"


@logical_node
class AggregateNode(GroupNode):
    """`aggregate`, and `reduce` with an aggregator."""

    operator_id = "aggregate"

    accumulators: SerializedFunction
    """A serialized list of accumulators, named as the operator is in plans."""
    result_names: tuple[str, ...] | None
    """A column name for each accumulator, or None to produce `(key, result)` pairs."""
    phase: Literal["complete", "distinct", "final"] = "complete"
    """`CountDistinct` takes two shuffles: "distinct" deduplicates the values, and "final" counts them."""
    distinct_indices: tuple[int, ...] = field(default=(), compare=False)
    value_columns: Projection = field(default=None, compare=False)
    """The columns that the accumulators read."""
    is_built_in: bool = field(default=False, compare=False)
    replaces_reducer: bool = field(default=False, compare=False)

    @property
    def calls_user_code(self) -> bool:
        return not self.is_built_in or any(
            isinstance(each, SerializedFunction) for each in (self.order_by, self.partitioner)
        )

    def get_label(self) -> str:
        return "distinct values" if self.phase == "distinct" else self.accumulators.name

    def get_details(self) -> list[str]:
        return [*super().get_details(), "vectorized" if self.replaces_reducer else ""]

    def derive_schema(self) -> RowSchema | None:
        if self.result_names is None or self.phase == "distinct":
            return None
        schema = self.input_schema or RowSchema({})
        key_types = {name: schema.get_type(name) for name in list_columns(self.by)}
        return RowSchema(key_types | dict.fromkeys(self.result_names, pa.null()))

    def derive_partition_key(self) -> KeyColumns | None:
        if self.partitions or self.phase == "distinct" or self.by == ():
            return None
        return "key" if self.result_names is None else self.by

    def validate(self) -> None:
        super().validate()
        if self.by is not None:
            validate_columns(self.input_schema, sorted(self.value_columns or ()))

    def get_input_projections(self, projection: Projection) -> Sequence[Projection]:
        if self.by is None or self.value_columns is None or not isinstance(self.order_by, tuple):
            return [None]
        return [make_projection([*list_columns(self.by), *self.order_by, *self.value_columns])]


@logical_node
class DistinctNode(GroupNode):
    """The first record of each key. Without `by`, the key is the whole record."""

    operator_id = "distinct"

    @property
    def key(self) -> KeyColumns:
        return self.by or ()

    @property
    def row_columns(self) -> tuple[str, ...] | None:
        """The column names, if the key is the whole row and can be converted to a tuple and back."""
        schema = self.input_schema
        if self.by or schema is None or not schema.is_uniform or not schema.columns:
            return None
        is_flat = all(each != pa.null() and keys.get_type_class(each) for each in schema.columns.values())
        return tuple(schema.columns) if is_flat else None

    @property
    def calls_user_code(self) -> bool:
        return False

    def get_label(self) -> str:
        return "distinct"

    def derive_schema(self) -> RowSchema | None:
        return self.input_schema

    def derive_partition_key(self) -> KeyColumns | None:
        return self.by

    def get_input_projections(self, projection: Projection) -> Sequence[Projection]:
        if self.by is None or projection is None:
            return [None]
        return [projection | make_projection(list_columns(self.by))]


@logical_node
class CogroupNode(GroupNode):
    operator_id = "cogroup"

    @property
    def unsplittable_reason(self) -> str:
        return "cogroup must see a whole group. Use join, or aggregate each side first, to split it."

    @property
    def calls_user_code(self) -> bool:
        return False

    def get_label(self) -> str:
        return "cogroup"

    def derive_partition_key(self) -> KeyColumns:
        return "key"


@logical_node
class CustomGroupNode(GroupNode):
    """A shuffle whose key extractor and reduction a front end has already built."""

    operator_id = "custom_group"

    key_extractor: Any
    reduction: Any
    skew_advice: str = field(compare=False)

    @property
    def unsplittable_reason(self) -> str:
        return self.skew_advice

    def get_label(self) -> str:
        return str(self.reduction.name)
