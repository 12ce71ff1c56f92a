"""Lowering of the nodes that group records by key."""

from collections.abc import Sequence
from copy import replace
from typing import cast

from raymr.errors import UsageError
from raymr.operators.aggregate import HashAggregate
from raymr.operators.cogroup import Cogroup, CogroupKeyExtractor
from raymr.operators.combining import BufferCombiner, PartialAggregation, TableCombiner
from raymr.operators.distinct import DistinctKeyExtractor, FirstRecord
from raymr.operators.exchange import (
    GroupKeyExtractor,
    KeyExtractor,
    Reduction,
    ShuffleReader,
    ShuffleWriter,
    get_keyed_array,
)
from raymr.operators.map_batches import GroupMapper
from raymr.operators.partition import LocalGroup
from raymr.operators.reduce import FunctionReducer
from raymr.operators.sources import BlockSource
from raymr.planning.logical.groups import (
    AggregateNode,
    CogroupNode,
    CustomGroupNode,
    DistinctNode,
    GroupNode,
    MapGroupsNode,
    ReduceNode,
)
from raymr.planning.logical.node import list_columns
from raymr.planning.physical.builder import PlanBuilder
from raymr.planning.physical.lowering import append_operator, lower_node
from raymr.planning.physical.stage_builder import StageBuilder, StageBuilders, sum_input_bytes
from raymr.protocol import ALL_BUCKETS, PartitioningSpec, Resources, Stage, StageInput
from raymr.shuffle.order import Order


@lower_node.register
def _lower_reduce(node: ReduceNode, plan: PlanBuilder, builders: StageBuilders) -> StageBuilders:
    key_extractor = GroupKeyExtractor(plan.create_observation_id(), node.by, node.order_by)
    return _lower_group(node, plan, [(builders, key_extractor)], FunctionReducer(node.reducer, node.combiner))


@lower_node.register
def _lower_map_groups(node: MapGroupsNode, plan: PlanBuilder, builders: StageBuilders) -> StageBuilders:
    key_extractor = GroupKeyExtractor(plan.create_observation_id(), node.by, whole_records=True)
    return _lower_group(node, plan, [(builders, key_extractor)], GroupMapper(node.function))


@lower_node.register
def _lower_aggregate(node: AggregateNode, plan: PlanBuilder, builders: StageBuilders) -> StageBuilders:
    columns = None if node.result_names is None else (*list_columns(node.by), *node.result_names)
    accumulators, distinct_indices = node.accumulators, node.distinct_indices
    aggregate = HashAggregate(accumulators.name, accumulators, columns, distinct_indices, node.is_built_in)
    key_extractor: KeyExtractor = get_keyed_array
    if node.phase != "final":
        observation_id = plan.create_observation_id()
        key_extractor = GroupKeyExtractor(
            observation_id, node.by, node.order_by, accumulators, distinct_indices
        )
    if node.phase != "distinct":
        return _lower_group(node, plan, [(builders, key_extractor)], aggregate)
    order = Order("any that is safe", node.descending)  # the final phase sets the output order
    return _lower_group(node, plan, [(builders, key_extractor)], aggregate.to_distinct_phase(), order)


@lower_node.register
def _lower_distinct(node: DistinctNode, plan: PlanBuilder, builders: StageBuilders) -> StageBuilders:
    row_columns = node.row_columns
    key_extractor = DistinctKeyExtractor(plan.create_observation_id(), node.by, row_columns)
    plan.node_identity.append(row_columns)
    return _lower_group(node, plan, [(builders, key_extractor)], FirstRecord(row_columns))


@lower_node.register
def _lower_cogroup(node: CogroupNode, plan: PlanBuilder, *inputs: StageBuilders) -> StageBuilders:
    sides = [(builders, CogroupKeyExtractor(side)) for side, builders in enumerate(inputs)]
    return _lower_group(node, plan, sides, Cogroup())


@lower_node.register
def _lower_custom_group(node: CustomGroupNode, plan: PlanBuilder, builders: StageBuilders) -> StageBuilders:
    return _lower_group(node, plan, [(builders, node.key_extractor)], node.reduction)


def _lower_group(
    node: GroupNode,
    plan: PlanBuilder,
    inputs: Sequence[tuple[StageBuilders, KeyExtractor]],
    reduction: Reduction,
    order: Order | None = None,
) -> StageBuilders:
    options, reason = plan.options, node.unsplittable_reason
    if reason and options.salt not in ("auto", False):
        raise UsageError(f"salt={options.salt} cannot split the groups of {reduction.name}. {reason}")
    order = order or Order("ascending" if node.partitions else "by hash", node.descending)
    builders, key_extractor = inputs[0]
    if node.is_input_partitioned and len(builders) == 1 and builders[0].hash_buckets and not node.resources:
        return append_operator(LocalGroup(key_extractor, reduction, order), node, plan, builders)

    input_bytes = sum(sum_input_bytes(builders) for builders, _ in inputs)
    buckets = node.partitions or plan.choose_bucket_count(input_bytes)
    partitioning = PartitioningSpec(buckets, one_task_per_bucket=node.partitions is not None)
    combiner = None if reason else cast(BufferCombiner | TableCombiner, reduction)
    combined = combiner is not None and options.precombine
    plan.node_identity.append(combined)
    partial_aggregation = PartialAggregation(combiner) if combiner and combined else None
    writer = ShuffleWriter(get_keyed_array, buckets, node.partitioner, partial_aggregation)
    shuffles = [
        plan.add_shuffle(
            builders, replace(writer, key_extractor=extractor), partitioning, f"input {index}", combined
        )
        for index, (builders, extractor) in enumerate(inputs)
    ]
    stage_input = StageInput(
        tuple(stage for shuffle in shuffles for stage in shuffle.stages),
        mapped_by=tuple(stage for shuffle in shuffles for stage in shuffle.mapped_by),
        combined=combined,
        skew_advice=reason or "Leave salt= and precombine= at their defaults to split it.",
        reports_hot_keys=node.by != (),
    )
    if combiner and options.salt:
        stage = Stage(
            f"salt {reduction.name}",
            partitioning=replace(partitioning, only_if_skewed=True),
            inputs=(replace(stage_input, splittable_buckets=ALL_BUCKETS),),
        )
        salt_writer = replace(
            writer, combining=PartialAggregation(combiner, raw=not combined, persistent=True)
        )
        salt_stage = StageBuilder(stage, BlockSource(), input_bytes)
        (salted_by,) = plan.add_stages([salt_stage], salt_writer, ("salt", buckets))
        stage_input = replace(stage_input, salted_by=salted_by)
    stage = Stage(
        reduction.name,
        partitioning=replace(partitioning, runs_user_code=plan.feeds_user_code or node.calls_user_code),
        inputs=(stage_input,),
        resources=node.resources or Resources(),
    )
    reader = ShuffleReader(reduction, order, combined)
    if node.partitions:
        return [StageBuilder(stage, reader, input_bytes, has_fixed_partitions=True)]
    return [StageBuilder(stage, reader, input_bytes, hash_buckets=buckets)]
