"""Executes jobs: optimize and lower the plan, run it on a driver, and commit the outputs."""

import pickle
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, ExitStack, nullcontext
from copy import replace
from dataclasses import dataclass
from typing import Any

from raymr.checkpoint.manifest import CheckpointManifest
from raymr.checkpoint.storage import CheckpointStorage
from raymr.driver import Driver, JobControl
from raymr.errors import Cancelled, Error, InputError, UsageError
from raymr.execution import cache
from raymr.execution.cache_recovery import CacheRecovery, list_entries
from raymr.execution.local_driver import LocalDriver
from raymr.execution.settings import RunSettings
from raymr.io.commit.staging import CommittedOutput, StagedOutput, check_disjoint_outputs
from raymr.io.reader import Source
from raymr.io.stored import StoredRecords
from raymr.io.writer import Output, Writer
from raymr.kernels import jit
from raymr.operators.pipeline import SinkOperator
from raymr.operators.sinks import DiscardSink, MaterializeSink, WriteSink
from raymr.planning.logical.cache import CacheEntry, CacheNode
from raymr.planning.logical.dag import Roots, sort_topologically
from raymr.planning.logical.ordering import CountNode
from raymr.planning.logical.scan import ScanNode
from raymr.planning.optimizer import optimize_plan
from raymr.planning.physical.builder import PlanBuilder
from raymr.planning.physical.planner import fingerprint_node, lower_plan
from raymr.planning.stale_functions import describe_stale_functions
from raymr.protocol import Plan, SkippedRecord
from raymr.report.plan_graph import PlanVertex
from raymr.runtime.observations import validate_observations
from raymr.scheduler.summary import JobOutcome
from raymr.stats import Stats

_DRIVER_LOCAL_MAX_BYTES = 1 << 20
_DRIVER_LOCAL_TIMEOUT_SECONDS = 2.0  # a join may multiply a small input, and storage may be slow

type JobProduct = StoredRecords | CommittedOutput | int
"""What one job of a run produces: its records, its committed output, or its record count."""


@dataclass(frozen=True)
class RunOutcome:
    products: Sequence[JobProduct]
    skipped: list[SkippedRecord]
    stats: Stats
    plan: Sequence[PlanVertex] = ()


@dataclass(frozen=True)
class JobRunner:
    """Runs the jobs that end in `roots` together. `outputs` has an output or None for each."""

    roots: Roots
    outputs: Sequence[Output | None]
    settings: RunSettings
    cache_handles: frozenset[cache.CacheHandle] = frozenset()
    """Keeps the jobs' caches alive during the run."""

    def __post_init__(self) -> None:
        for output in self.outputs:
            if output is not None and not isinstance(output, Output):
                raise UsageError(f"The output must be one such as raymr.to_text(path); got {output!r:.80}.")

    def run(self, control: JobControl, record_plan: Callable[[Roots], None]) -> RunOutcome:
        """Run the jobs. `record_plan` is called with the optimized plan before it is executed."""
        counterexamples: list[Any] = []
        while True:
            roots = cache.substitute_caches(self.roots, self.settings.sequential)
            optimized = optimize_plan(roots, self.settings.options, counterexamples)
            record_plan(optimized)
            if (count := _count_from_metadata(optimized)) is not None:
                return RunOutcome([count], [], Stats(state="succeeded"))
            try:
                with self._open_driver(control) as driver:
                    return self._execute(roots, optimized, driver, control)
            except InputError as error:  # a value may contradict a type that was inferred from a sample
                if error.counterexample is None or error.counterexample in counterexamples:
                    raise
                counterexamples.append(error.counterexample)

    def _execute(self, original: Roots, roots: Roots, driver: Driver, control: JobControl) -> RunOutcome:
        settings = self.settings
        capacity = driver.capacity
        capacity = replace(
            capacity, workers=min(capacity.workers, settings.options.workers or capacity.workers)
        )
        sources = _list_sources(roots)
        locations = list(dict.fromkeys(location for source in sources for location in source.get_locations()))
        notices = list(dict.fromkeys(notice for source in sources for notice in source.get_notices()))
        notices += describe_stale_functions(original)
        checkpoint = manifest = None
        if settings.checkpoint:
            checkpoint = CheckpointStorage(settings.checkpoint)
            operators = [[node.get_label(), fingerprint_node(node)] for node in sort_topologically(original)]
            manifest = CheckpointManifest(checkpoint, operators, capacity)
            capacity = manifest.capacity

        with ExitStack() as stack:
            staged = self._stage_outputs([*locations, *([checkpoint.location] if checkpoint else [])], stack)
            recovery = CacheRecovery(driver, control, settings.sequential)
            while True:
                if recovery.restore_caches(roots):
                    notices.append("A cache was lost and has been recomputed.")
                builder = PlanBuilder(settings.options, capacity, driver.upload, checkpoint)
                plan = _build_plan(roots, staged, builder)
                plan_notices = manifest.begin(builder.input_fingerprints, locations) if manifest else []
                plan = replace(plan, notices=[*notices, *plan_notices])
                if self._is_driver_local(roots, builder.input_bytes):
                    outcome, records = _run_in_driver(plan, driver, control) or driver.run_plan(plan, control)
                else:
                    outcome, records = driver.run_plan(plan, control)
                if not outcome.lost_caches:
                    break
                recovery.mark_lost(roots, outcome.lost_caches)

            stats = outcome.stats
            if manifest:
                stats = replace(stats, notices=[*stats.notices, *manifest.summarize(stats)])
            control.get_stats = lambda: stats
            with ExitStack() as on_failure:
                for storage_id in outcome.caches:
                    on_failure.callback(driver.release_cache, storage_id)
                _check_outcome(outcome, control)
                on_failure.pop_all()
            self._register_caches(roots, builder, outcome, driver)
            products = _collect_products(roots, staged, outcome, records)
        return RunOutcome(products, [pickle.loads(record) for record in outcome.skipped], stats)

    def _stage_outputs(self, protected_locations: list[str], stack: ExitStack) -> list[StagedOutput | None]:
        check_disjoint_outputs([output for output in self.outputs if output])
        staged: list[StagedOutput | None] = []
        for output in self.outputs:
            staged.append(StagedOutput.begin(output, protected_locations) if output else None)
            if staged_output := staged[-1]:
                stack.callback(staged_output.abort)
        return staged

    def _register_caches(
        self, roots: Roots, builder: PlanBuilder, outcome: JobOutcome, driver: Driver
    ) -> None:
        for node, planned in builder.caches.items():
            assert isinstance(node, CacheNode)
            entry = CacheEntry(
                node,
                roots,
                builder.options,
                builder.capacity,
                outcome.caches[planned.spec.id],
                cache.infer_cached_schema(node, planned.observation_id, outcome.observations),
                planned.buckets,
                planned.has_fixed_partitions,
                planned.spec.id,
            )
            cache.register_entry(entry, self.settings.sequential, driver.release_cache)

    def _is_driver_local(self, roots: Roots, input_bytes: int) -> bool:
        """Return whether running the job in the driver is faster than distributing it."""
        options = self.settings.options
        return input_bytes <= _DRIVER_LOCAL_MAX_BYTES and not (
            self.settings.sequential
            or options.workers
            or options.task_timeout
            or any(isinstance(output, Writer) for output in self.outputs)
            or any(node.calls_user_code or isinstance(node, CacheNode) for node in sort_topologically(roots))
            or list_entries(roots)
        )

    def _open_driver(self, control: JobControl) -> AbstractContextManager[Driver]:
        if self.settings.sequential:
            return nullcontext(LocalDriver())
        jit.start_loading_kernels()
        from raymr.cluster.driver import open_ray_driver  # importing Ray is slow

        return open_ray_driver(control)


def _list_sources(roots: Roots) -> list[Source]:
    return list(
        {id(n.source): n.source for n in sort_topologically(roots) if isinstance(n, ScanNode)}.values()
    )


def _count_from_metadata(roots: Roots) -> int | None:
    match roots:
        case [CountNode(inputs=[ScanNode(source=source)])]:
            return source.count_records()
    return None


def _build_plan(roots: Roots, staged: Sequence[StagedOutput | None], builder: PlanBuilder) -> Plan:
    outputs = []
    for root, stages, staged_output in zip(roots, lower_plan(roots, builder), staged):
        sink: SinkOperator = MaterializeSink()
        role = "collect"
        if staged_output:
            sink, role = WriteSink(staged_output), "write"
        elif isinstance(root, CountNode):
            sink, role = DiscardSink(), "count"
        outputs.append(builder.add_stages(stages, sink, role))
    return builder.build_plan(outputs)


def _run_in_driver(
    plan: Plan, driver: Driver, control: JobControl
) -> tuple[JobOutcome, list[StoredRecords]] | None:
    """Return None if the job must run on the workers after all."""
    try:
        outcome, records = LocalDriver(driver, _DRIVER_LOCAL_TIMEOUT_SECONDS).run_plan(plan, control)
    except Error:
        raise
    except Exception:  # such as a dropped connection, which the workers retry
        return None
    has_timed_out = outcome.stats.state == "cancelled" and not control.cancelled.is_set()
    return None if has_timed_out else (outcome, records)


def _check_outcome(outcome: JobOutcome, control: JobControl) -> None:
    if outcome.error:
        raise outcome.error
    if control.cancelled.is_set():
        raise Cancelled("The job was cancelled.")
    validate_observations(outcome.observations)


def _collect_products(
    roots: Roots, staged: Sequence[StagedOutput | None], outcome: JobOutcome, records: Sequence[StoredRecords]
) -> list[JobProduct]:
    """Commit the outputs, but only after all of them have been prepared."""
    for staged_output, output in zip(staged, outcome.outputs):
        if staged_output:
            staged_output.prepare([pickle.loads(part) for part in output.written])
    products: list[JobProduct] = []
    for root, staged_output, output, stored in zip(roots, staged, outcome.outputs, records):
        if staged_output:
            products.append(staged_output.commit())
        else:
            products.append(output.row_count if isinstance(root, CountNode) else stored)
    return products
