"""Building the `TaskSpec` of an attempt."""

from collections.abc import Callable, Sequence

from raymr.protocol import BlockSlice, Plan, SplitSpec, TaskSpec
from raymr.scheduler import retries
from raymr.scheduler.block_index import SliceQuery, compute_digest
from raymr.scheduler.state import Attempt, StageState

_MAX_BLOCKS_PER_STAGE = 1 << 20  # the master needs memory for each block
_MIN_BLOCK_BYTES_PER_WORKER = 128 << 10  # it also needs CPU time, while all workers write blocks

type SliceResolver = Callable[[SliceQuery], Sequence[BlockSlice]]


def build_task_spec(attempt: Attempt, resolve_slices: SliceResolver) -> TaskSpec:
    """Return the spec of `attempt`. `resolve_slices` evaluates a query, or defers it to the worker."""
    task, stage, job = attempt.task, attempt.task.stage, attempt.task.stage.job
    inputs = list(zip(stage.get_indexes(), task.get_ranges()))
    is_merge = bool(stage.spec.partitioning and stage.spec.partitioning.merge_task_count)
    queries = [index.build_query(bucket_range, with_offsets=is_merge) for index, bucket_range in inputs]
    task_count, capacity = job.task_counts[stage.display_id], job.plan.capacity
    return TaskSpec(
        id=attempt.id,
        job=job.plan.id,
        stage=stage.id,
        index=task.index,
        attempt=attempt.number,
        options=job.options,
        pipeline=stage.spec.pipeline,
        broadcasts=job.plan.broadcasts,
        split=task.input.payload if isinstance(task.input, SplitSpec) else None,
        size=task.size,
        store_budget_bytes=capacity.store_bytes // (2 * task_count),
        max_mapped_bytes=min(capacity.store_bytes // (8 * capacity.workers), 2 * job.options.buffer_bytes),
        lineage=compute_digest((index.digest, *map(float, bucket_range)) for index, bucket_range in inputs),
        inputs=[resolve_slices(query) if query else [] for query in queries],
        salted=any(
            stages[0].id == source.salted_by
            for source, stages in zip(stage.spec.inputs, stage.sources)
            if stages
        ),
        observations=list(dict.fromkeys(fact for index, _ in inputs for fact in index.observations)),
        fatal_records=retries.get_fatal_records(task),
        result_file=job.plan.result_file if _is_read_only_by_driver(stage) else None,
        environment=job.plan.environment,
        discarded_attempts=frozenset(job.discarded_attempts.get(attempt.worker.id, ())),
        row_offsets=[index.count_rows_before(start) for index, (start, _) in inputs],
        min_block_bytes=_compute_min_block_bytes(job.plan, task.size * task_count),
    )


def _compute_min_block_bytes(plan: Plan, stage_bytes: int) -> int:
    """Return the block size that keeps the master's memory and CPU time for a stage's blocks bounded."""
    nodes = plan.capacity.nodes
    # A node fetches whole blocks, so a block should not exceed the node's share of one sorted buffer.
    rate_bound = min(plan.capacity.workers * _MIN_BLOCK_BYTES_PER_WORKER, plan.options.buffer_bytes // nodes)
    return max(stage_bytes // _MAX_BLOCKS_PER_STAGE, rate_bound if nodes > 1 else 0)


def _is_read_only_by_driver(stage: StageState) -> bool:
    job = stage.job
    return stage.id in job.output_stage_ids and not (
        stage.id in job.input_stage_ids or stage.id in job.cached_stage_ids
    )
