"""This process's connection to Ray, and its master actor."""

import atexit
import logging
import os
import threading
from collections.abc import Iterator
from concurrent.futures import Future, wait
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import ray

from raymr.cluster import ray_internals
from raymr.cluster.master import Master
from raymr.cluster.session_directory import SessionDirectory
from raymr.errors import ClusterError, UsageError
from raymr.protocol import Capacity
from raymr.runtime.environment import record_variable_changes
from raymr.runtime.interrupts import defer_interrupts
from raymr.runtime.task_context import current_task
from raymr.serialization.scope import clear_class_caches

_EXPECTED_WORKER_COUNT = 8  # for a cluster that has scaled down to zero CPUs
_FREE_CPU_TIMEOUT_SECONDS = 8.0
_FREE_PERIOD_VARIABLE = "RAY_free_objects_period_milliseconds"

type ConnectionId = tuple[str, str]


@dataclass(frozen=True)
class _OwnConnection:
    """A connection that raymr made, and that `shutdown` therefore closes."""

    id: ConnectionId | None
    address: str | None
    options: dict[str, Any]
    directory: SessionDirectory | None
    """Set if raymr also started Ray."""


class _Session:
    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._own_connection: _OwnConnection | None = None
        self._disconnected = threading.Event()
        self._capacity: Capacity | None = None
        self._master: Any = None
        self._master_connection_id: ConnectionId | None = None
        self._running_jobs: dict[Future[None], tuple[threading.Event, threading.Thread]] = {}

    def init(self, address: str | None = None, **options: Any) -> None:
        with self._lock:
            if not ray.is_initialized():
                self._release_own_connection()  # the user may have called ray.shutdown()
                if threading.current_thread() is threading.main_thread():
                    self._connect(address, options)
                else:
                    self._connect_in_owner_thread(address, options)
            elif (address or options) and not self._is_connected_with(address, options):
                raise UsageError("Ray is already running with other options. Call raymr.shutdown() first.")

    def get_connection_id(self) -> ConnectionId | None:
        """Return a value that changes when Ray is stopped or restarted."""
        if not ray.is_initialized():
            return None
        context = ray.get_runtime_context()
        return context.get_worker_id(), context.get_node_id()

    @contextmanager
    def acquire(self, cancelled: threading.Event) -> Iterator[None]:
        """Register a job for the duration of the block. `shutdown` sets `cancelled` and waits for it."""
        clear_class_caches()
        finished: Future[None] = Future()
        self._running_jobs[finished] = cancelled, threading.current_thread()
        try:
            yield
        finally:
            del self._running_jobs[finished]
            finished.set_result(None)

    def get_master(self) -> Any:
        """Return the master actor, starting Ray and the actor if necessary."""
        with self._lock:
            self.init()
            connection_id = self.get_connection_id()
            if self._master is None or connection_id != self._master_connection_id:
                if ray_internals.is_ray_worker():
                    _validate_nested_run()
                # A soft affinity would let a node that does not know this one yet take the master.
                this_node = {"ray.io/node-id": ray.get_runtime_context().get_node_id()}
                actor: Any = ray.remote(num_cpus=0)(Master)
                self._master = actor.options(
                    label_selector=this_node,
                    scheduling_strategy="DEFAULT",  # outside the caller's placement group
                    max_concurrency=100_000,
                    enable_task_events=False,
                ).remote(not ray_internals.is_own_ray())
                self._master_connection_id, self._capacity = connection_id, None
            return self._master

    def get_capacity(self) -> Capacity:
        """Return the cluster's current size. A Ray that this process started is queried only once."""
        if self._capacity and ray_internals.is_own_ray():
            return self._capacity
        nodes = [node["Resources"] for node in ray.nodes() if node["Alive"] and "CPU" in node["Resources"]]
        cpu_count, store_bytes = (
            int(sum(node.get(name, 0) for node in nodes)) for name in ("CPU", "object_store_memory")
        )
        self._capacity = (
            Capacity(cpu_count, len(nodes), store_bytes) if cpu_count else Capacity(_EXPECTED_WORKER_COUNT)
        )
        return self._capacity

    def discard_master(self, master: Any) -> None:
        """Terminate `master`, so that the next job starts a new one."""
        with self._lock:
            if master is self._master:
                self._master = None
                if self.get_connection_id() == self._master_connection_id:
                    with suppress(Exception):  # Ray itself may have failed
                        ray.kill(master)

    def shutdown(self) -> None:
        jobs = dict(self._running_jobs)
        for cancelled, _ in jobs.values():
            cancelled.set()
        # A signal handler may call this method in a job's own thread.
        wait([finished for finished, (_, thread) in jobs.items() if thread is not threading.current_thread()])
        with self._lock:
            if self._master is not None:
                self.discard_master(self._master)
            self._release_own_connection()

    def _is_connected_with(self, address: str | None, options: dict[str, Any]) -> bool:
        own = self._own_connection
        return own is not None and (own.id, own.address, own.options) == (
            self.get_connection_id(),
            address,
            options,
        )

    def _release_own_connection(self) -> None:
        own, self._own_connection = self._own_connection, None
        if own and own.id == self.get_connection_id():  # otherwise the current Ray is the user's
            ray.shutdown()
        if own and own.directory:
            own.directory.delete()
        self._disconnected.set()

    def _connect(self, address: str | None, options: dict[str, Any]) -> None:
        record_variable_changes()  # Ray's processes inherit the current values
        starts_ray = ray_internals.would_start_ray(address)
        ray_options = {"logging_level": logging.ERROR, **options}
        directory = None
        try:
            with ray_internals.preserve_breakpoint_hook():
                if starts_ray:
                    directory = _start_ray(ray_options)
                else:
                    _join_cluster(address, ray_options)
        except Exception as error:  # Ray documents no narrower type
            action = "start Ray" if starts_ray else "join the Ray cluster"
            raise ClusterError(f"Could not {action}: {error}") from error
        self._own_connection = _OwnConnection(self.get_connection_id(), address, options, directory)
        atexit.unregister(self.shutdown)
        atexit.register(self.shutdown)

    def _connect_in_owner_thread(self, address: str | None, options: dict[str, Any]) -> None:
        """Connect in a thread that lives until `shutdown`: Linux kills Ray's processes when it ends."""
        connected: Future[None] = Future()
        disconnected = self._disconnected = threading.Event()

        def connect_and_wait() -> None:
            try:
                self._connect(address, options)
            except BaseException as error:
                connected.set_exception(error)
            else:
                connected.set_result(None)
                disconnected.wait()

        threading.Thread(target=connect_and_wait, name="raymr-ray", daemon=True).start()
        connected.result()


def _start_ray(options: dict[str, Any]) -> SessionDirectory:
    options = {"include_dashboard": False, **options}
    with (
        ray_internals.clean_up_failed_start(),
        defer_interrupts(),  # `ray.init` cannot be called again after an interrupt at an arbitrary point
        ray_internals.restrict_to_loopback(dashboard=options["include_dashboard"]),
        ray_internals.poll_raylet_frequently(),
        ray_internals.override_variables(PYTHONHASHSEED="0"),  # `hash` must agree between workers
        # By default Ray deletes freed blocks once a second, in which time short stages write several more.
        ray_internals.override_variables(
            **{_FREE_PERIOD_VARIABLE: os.environ.get(_FREE_PERIOD_VARIABLE, "100")}
        ),
    ):
        context: Any = ray.init("local", **options)
        directory = SessionDirectory(Path(context.address_info["session_dir"]))
        directory.delete_orphaned_sessions()
    return directory


def _join_cluster(address: str | None, options: dict[str, Any]) -> None:
    try:
        ray.init(address, **options)
    except BaseException:
        ray.shutdown()  # resets a partly initialized connection
        raise


def _validate_nested_run() -> None:
    """Raise an error if a job that is started inside a Ray task or actor would wait forever for a CPU."""
    if current_task.get() is not None:
        raise UsageError(
            "A function of a running job called run() or submit(). The outer job's workers hold the CPUs, so "
            "the inner job could wait forever. Pass sequential=True to the inner job, or run it beforehand."
        )
    # A real request also makes idle workers of other drivers release their CPUs.
    probe = ray.remote(num_cpus=1, scheduling_strategy="DEFAULT")(lambda: None).remote()
    if wait([probe.future()], _FREE_CPU_TIMEOUT_SECONDS).done:  # `ray.wait` would release the caller's CPU
        return
    ray.cancel(probe)
    raise ClusterError(
        "The job was started inside a Ray task or actor, and no CPU is free for its workers, which run "
        "outside any placement group. Give the calling task num_cpus=0, leave a CPU unreserved, or pass "
        "sequential=True."
    )


session = _Session()
