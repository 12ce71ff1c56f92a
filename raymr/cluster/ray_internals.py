"""The private names of Ray that starting a session needs. The session tests check each one's effect."""

import os
import secrets
import site
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import ray
from ray._private import ray_constants, worker
from ray._private.node import Node
from ray._private.utils import read_ray_address
from ray.core.generated import gcs_pb2

from raymr.cluster.session_directory import delete_session_directory

_RAYLET_POLL_INTERVAL_SECONDS = 0.02
_RAYLET_POLL_TIMEOUT_SECONDS = 5.0  # after which Ray's own wait continues, and reports any failure


def would_start_ray(address: str | None) -> bool:
    """Return whether `ray.init(address)` starts a Ray instead of joining one."""
    address = address or os.environ.get("RAY_ADDRESS") or read_ray_address()
    return address in (None, "local")


def is_own_ray() -> bool:
    """Return whether `ray.init` in this process started Ray, which then has one node and no autoscaler."""
    return worker._global_node is not None and worker._global_node.is_head()


def is_ray_worker() -> bool:
    """Return whether this process runs a Ray task or actor."""
    return bool(worker.global_worker.mode == worker.WORKER_MODE)


def is_known_dead(actor: Any) -> bool:
    """Return whether this process has been notified that `actor` died. No remote call is made."""
    return bool(actor._get_local_state() == gcs_pb2.ActorTableData.DEAD)  # type: ignore[attr-defined]


@contextmanager
def restrict_to_loopback(dashboard: bool) -> Iterator[None]:
    """Make a Ray that starts in the block listen only on loopback, and contact no other host."""
    _ensure_auth_token()
    start_api_server = Node.start_api_server

    def start_dashboard(node: Node, *args: Any, **kwargs: Any) -> None:
        if dashboard:
            with _disable_cloud_detection(Path(node.get_session_dir_path(), "dashboard_home")):
                start_api_server(node, *args, **kwargs)

    with ExitStack() as stack:
        # Otherwise Ray listens on the machine's routable address.
        stack.enter_context(
            override_variables(RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0", RAY_USAGE_STATS_ENABLED="0")
        )
        stack.enter_context(_override_attribute(ray_constants, "ENABLE_RAY_CLUSTER", False))
        # Otherwise, under `uv run`, it copies the working directory and builds an environment per worker.
        stack.enter_context(_override_attribute(ray_constants, "RAY_ENABLE_UV_RUN_RUNTIME_ENV", False))
        # Otherwise it prints a paragraph for every worker that dies. raymr reports those itself.
        stack.enter_context(_override_attribute(worker, "listen_error_messages", lambda *args: None))
        stack.enter_context(_override_attribute(Node, "start_api_server", start_dashboard))
        yield


def _disable_cloud_detection(home: Path) -> AbstractContextManager[None]:
    """Give the dashboard process the home directory `home`, with a cluster configuration in it.

    Without that file it queries cloud metadata addresses, even if usage statistics are disabled.
    """
    home.mkdir()
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    (home / ".ray").symlink_to(Path.home() / ".ray")  # it has the authentication token
    return override_variables(HOME=str(home), PYTHONUSERBASE=site.getuserbase())


def poll_raylet_frequently() -> AbstractContextManager[None]:
    """Make a Ray that starts in the block continue once its raylet is up. Ray itself polls every second."""
    start_ray_processes = Node.start_ray_processes

    def start_and_wait(node: Node) -> None:
        start_ray_processes(node)
        deadline = time.monotonic() + _RAYLET_POLL_TIMEOUT_SECONDS
        while time.monotonic() < deadline and not node.get_gcs_client().get_all_node_info():
            time.sleep(_RAYLET_POLL_INTERVAL_SECONDS)

    return _override_attribute(Node, "start_ray_processes", start_and_wait)


@contextmanager
def clean_up_failed_start() -> Iterator[None]:
    """If the block raises, stop the processes and delete the files of the Ray that it started."""
    nodes: list[Node] = []
    initialize = Node.__init__

    def record_node(node: Node, *args: Any, **kwargs: Any) -> None:
        nodes.append(node)  # Ray keeps no reference to a node whose constructor raises
        initialize(node, *args, **kwargs)

    try:
        with _override_attribute(Node, "__init__", record_node):
            yield
    except BaseException:
        ray.shutdown()
        for node in nodes:
            with suppress(AttributeError):  # the constructor failed before it created anything
                node.kill_all_processes(check_alive=False, wait=True)
                delete_session_directory(Path(node.get_session_dir_path()))
        raise


def preserve_breakpoint_hook() -> AbstractContextManager[None]:
    """Keep `ray.init` from pointing `breakpoint()` at Ray's debugger, which a sequential run cannot use."""
    return override_variables(PYTHONBREAKPOINT=os.environ.get("PYTHONBREAKPOINT", ""))


@contextmanager
def override_variables(**variables: str) -> Iterator[None]:
    """Set the environment `variables` for the duration of the block."""
    originals = {name: os.environ.get(name) for name in variables}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name, original in originals.items():
            if original is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = original


def _ensure_auth_token() -> None:
    """Create the authentication token that Ray would create, without the log line that Ray prints."""
    if not {"RAY_AUTH_TOKEN", "RAY_AUTH_TOKEN_PATH"} & os.environ.keys():
        path = Path.home() / ".ray" / "auth_token"
        with suppress(OSError):
            path.parent.mkdir(mode=0o700, exist_ok=True)
            with open(path, "x", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
                file.write(secrets.token_hex(32))


@contextmanager
def _override_attribute(owner: Any, name: str, value: Any) -> Iterator[None]:
    original = getattr(owner, name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, original)
