"""How raymr starts, joins and leaves Ray. Each test is a script in a process of its own."""

import asyncio
import ipaddress
import json
import os
import shutil
import subprocess
import sys
import tempfile
import textwrap
from pathlib import Path
from unittest import mock

import psutil
import pytest
from faults import wait_until

PRELUDE = """
import json, os, sys, psutil, pytest, raymr
def compute_total():
    totals = raymr.from_items(range(10)).map(lambda n: (n % 2, n)).reduce(raymr.Sum()).run(progress=False)
    return sum(totals.to_dict().values())
"""


@pytest.fixture
def run_script(no_ray, tmp_path):
    """Return a function that runs a script with an empty home directory and none of Ray's variables."""
    temp = Path(tempfile.mkdtemp())  # short, as Ray's sockets go in it

    def run_script(text, *wrapper, returncode=0, **variables):
        (tmp_path / "script.py").write_text(PRELUDE + textwrap.dedent(text))
        inherited = {name: value for name, value in os.environ.items() if not name.startswith("RAY_")}
        environment = {**inherited, "HOME": str(tmp_path), "TMPDIR": str(temp), **variables}
        command = [*wrapper, sys.executable, "script.py"]
        completed = subprocess.run(
            command, cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=150
        )
        assert completed.returncode == returncode, completed.stderr
        return completed

    run_script.temp = temp
    yield run_script
    shutil.rmtree(temp)


def test_a_ray_started_by_raymr_is_silent_private_and_cleaned_up(run_script):
    completed = run_script("""
        assert "ray" not in sys.modules
        os.environ.pop("PYTHONBREAKPOINT", None)
        assert compute_total() == 45
        assert "PYTHONBREAKPOINT" not in os.environ
        from ray._raylet import AuthenticationMode, get_authentication_mode
        assert get_authentication_mode() == AuthenticationMode.TOKEN
        processes = [psutil.Process(), *psutil.Process().children(recursive=True)]
        addresses = [c.laddr.ip for process in processes for c in process.net_connections()]
        print(json.dumps([[p.pid for p in processes], addresses, [" ".join(p.cmdline()) for p in processes]]))
    """)
    pids, addresses, commands = json.loads(completed.stdout)
    assert completed.stderr == ""
    assert addresses
    assert all(ipaddress.ip_address(address.removeprefix("::ffff:")).is_loopback for address in addresses)
    assert not any(
        command.split()[2:3] and command.split()[2].endswith("dashboard.py") for command in commands
    )
    wait_until(lambda: not any(psutil.pid_exists(pid) and psutil.Process(pid).cmdline() for pid in pids))
    assert [path for path in run_script.temp.rglob("*") if path.name != "ray"] == []


# Records what every Python process of the Ray tries to reach, and refuses all but loopback.
AUDIT_HOOK = """
import os, sys
def watch(event, args):
    if event in ("socket.getaddrinfo", "socket.gethostbyname", "socket.connect", "socket.sendto"):
        target = args[0] if "get" in event else args[1][0] if isinstance(args[1], tuple) else "localhost"
        with open(os.environ["WATCH_LOG"], "a") as log:
            print(target, file=log)
        if target not in ("127.0.0.1", "::1", "localhost", os.uname().nodename):
            raise OSError("refused by the test")
sys.addaudithook(watch)
with open(os.environ["WATCH_LOG"], "a") as log:
    print("watching", file=log)
"""


def test_a_ray_started_by_raymr_makes_no_external_connection(run_script, tmp_path):
    (tmp_path / "sitecustomize.py").write_text(AUDIT_HOOK)
    log = tmp_path / "log"
    run_script(
        "assert compute_total() == 45; import time; time.sleep(3)",
        PYTHONPATH=str(tmp_path),
        WATCH_LOG=str(log),
    )
    seen = log.read_text().split()
    assert seen.count("watching") > 4
    assert set(seen) <= {"watching", "127.0.0.1", "::1", "localhost", os.uname().nodename}


def test_the_users_own_ray_is_used_and_left_running(run_script):
    run_script("""
        import ray
        from raymr.cluster.ray_internals import restrict_to_loopback
        raymr.init(num_cpus=1)
        ray.shutdown()
        for cpus in (3, 1):  # the user may restart it between jobs
            with restrict_to_loopback(dashboard=False):
                ray.init(num_cpus=cpus, include_dashboard=False)
            assert compute_total() == 45
            assert ray.cluster_resources()["CPU"] == cpus
            assert list(raymr.from_items([1]).map(lambda _: sys.flags.hash_randomization).run()) == [0]
            if cpus == 1:
                raymr.shutdown()
                assert ray.get(ray.remote(lambda: 7).remote()) == 7
            ray.shutdown()
    """)


def test_ray_address_is_joined(run_script):
    run_script("""
        import subprocess
        from raymr.cluster.ray_internals import restrict_to_loopback
        from ray.cluster_utils import Cluster
        with restrict_to_loopback(dashboard=False):
            cluster = Cluster(True, head_node_args={"num_cpus": 1, "resources": {"theirs": 1}})
            os.environ["RAY_ADDRESS"] = cluster.address
            assert compute_total() == 45
        import ray
        assert ray.cluster_resources()["theirs"] == 1
        raymr.shutdown()
        assert cluster.head_node.remaining_processes_alive()
        cluster.shutdown()
    """)


def test_ray_outlives_the_thread_of_its_first_job_and_results_outlive_ray(run_script, tmp_path):
    run_script("""
        result = raymr.from_items([bytes(1 << 20)]).submit().result()
        assert compute_total() == 45
        import threading
        (owner_thread,) = [thread for thread in threading.enumerate() if thread.name == "raymr-ray"]
        raymr.shutdown()
        owner_thread.join()
        assert result.to_list() == [bytes(1 << 20)]
        raymr.from_items("ab", splits=1).submit(raymr.to_text("out"))  # the script ends without waiting
    """)
    assert (tmp_path / "out" / "part-00000").read_text() == "a\nb\n"


def test_under_uv_run(run_script, tmp_path):
    uv = Path(sys.executable).with_name("uv")
    completed = run_script(
        """
        assert compute_total() == 45
        assert set(raymr.from_items([1]).map(lambda _: os.getcwd()).run()) == {os.getcwd()}
        """,
        *(uv, "run", "--offline", "--no-project", "--python", sys.executable),
    )
    assert completed.stderr == ""


def test_one_cpu_is_enough_for_many_partitions_and_jobs(run_script):
    run_script("""
        raymr.init(num_cpus=1)
        raymr.init(num_cpus=1)  # as when a notebook is run again
        with pytest.raises(raymr.UsageError, match="other options"):
            raymr.init(num_cpus=2)
        job = raymr.from_items(range(100)).map(lambda n: (n, n)).reduce(raymr.Sum(), partitions=200)
        assert [len(run.result().to_dict()) for run in [job.submit(), job.submit()]] == [100, 100]
    """)


def test_a_worker_killed_for_its_memory_is_replaced(run_script):
    total = psutil.virtual_memory()
    threshold = (total.total - total.available + (2500 << 20)) / total.total
    run_script(
        """
        import time
        def allocate(n):
            allocations = []
            while raymr.task().attempt == 0 and len(allocations) < 50:
                allocations.append(bytearray(b"x") * (100 << 20))
                time.sleep(0.05)
            return n
        result = raymr.from_items([1]).map(allocate).run(speculation=False)
        assert result.to_list() == [1]
        assert "out of memory" in result.stats.attempts[0].error, result.stats.attempts
        """,
        RAY_memory_usage_threshold=str(threshold),
    )


def test_an_object_store_that_cannot_spill_is_a_clear_error(run_script):
    run_script(
        """
        raymr.init(object_store_memory=80 << 20, _system_config={"local_fs_capacity_threshold": 0.0001})
        large_shuffle = raymr.from_items([1]).map(lambda _: (bytes(1 << 20) for _ in range(300))).sort()
        for job in (large_shuffle, raymr.from_items([bytes(100 << 20)])):
            try:
                job.run()
            except raymr.OutputError as error:
                assert "cannot spill" in str(error)
            else:
                raise AssertionError("the job succeeded")
        """
    )


def test_shutting_down_cancels_running_jobs_and_starts_no_new_ray(run_script):
    run_script("""
        import ray, time
        for stop in (raymr.shutdown, ray.shutdown):
            raymr.init(num_cpus=1)
            run = raymr.from_items([600]).map(time.sleep).submit()
            while not run.status().attempts:
                time.sleep(0.05)
            stop()
            try:
                run.result()
            except raymr.Cancelled:
                assert not ray.is_initialized()
            else:
                raise AssertionError("the job was not cancelled")
    """)


def test_a_failed_or_interrupted_start_leaves_nothing(run_script):
    run_script("""
        import pathlib, signal, tempfile

        class InterruptImport:
            def find_spec(self, name, path=None, target=None):
                if name == "ray.actor":
                    sys.meta_path.remove(self)
                    signal.raise_signal(signal.SIGINT)

        sys.meta_path.insert(0, InterruptImport())
        with pytest.raises(KeyboardInterrupt):
            compute_total()
        assert hasattr(sys.modules["ray"], "init")

        from unittest import mock
        from ray._private.node import Node
        start_raylet = Node.start_raylet

        def interrupt(*args, **kwargs):
            signal.raise_signal(signal.SIGINT)
            start_raylet(*args, **kwargs)

        failure = mock.Mock(side_effect=OSError)
        for replacement, expected in [(failure, raymr.ClusterError), (interrupt, KeyboardInterrupt)]:
            with mock.patch.object(Node, "start_raylet", replacement), pytest.raises(expected):
                raymr.init(num_cpus=1)
            commands = [" ".join(child.cmdline()) for child in psutil.Process().children()]
            assert [command for command in commands if "/ray/" in command] == []
            assert list(pathlib.Path(tempfile.gettempdir(), "ray").glob("session_*")) == []
        assert compute_total() == 45
    """)


def test_the_next_start_deletes_the_files_of_a_killed_driver(run_script):
    run_script("raymr.init(num_cpus=1); os.kill(os.getpid(), 9)", returncode=-9)
    assert len(list(run_script.temp.glob("ray/session_2*"))) == 1
    foreign = run_script.temp / "ray" / "session_2000_of_another_program"
    foreign.mkdir()
    run_script("raymr.init(num_cpus=1)")
    assert list(run_script.temp.glob("ray/session_2*")) == [foreign]


def test_a_live_drivers_session_directory_is_kept(tmp_path):
    from raymr.cluster.session_directory import SessionDirectory

    paths = [tmp_path / "session_1", tmp_path / "session_2"]
    directories = [path.mkdir() or SessionDirectory(path) for path in paths]
    directories[0].delete_orphaned_sessions()
    assert sorted(tmp_path.iterdir()) == paths
    for directory in directories:
        directory.delete()


def test_the_dashboard_does_not_query_cloud_metadata(tmp_path, monkeypatch):
    from ray._common.usage import usage_lib
    from ray._private.node import Node
    from ray.dashboard.modules.usage_stats.usage_stats_head import UsageStatsHead

    from raymr.cluster.ray_internals import restrict_to_loopback

    def start_usage_module(node):
        """Run the dashboard module that makes the query, in the environment that its process inherits."""
        assert not usage_lib.usage_stats_enabled()
        asyncio.run(UsageStatsHead.run(mock.AsyncMock(usage_stats_enabled=False)))

    query = mock.Mock(return_value="unknown")
    monkeypatch.setattr(usage_lib, "get_cloud_from_metadata_requests", query)
    monkeypatch.setattr(Node, "start_api_server", start_usage_module)
    monkeypatch.setenv("HOME", str(tmp_path))
    with restrict_to_loopback(dashboard=True):
        Node.start_api_server(mock.Mock(get_session_dir_path=lambda: tmp_path))
    assert (query.call_count, os.environ["HOME"]) == (0, str(tmp_path))
    monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "0")
    start_usage_module(None)
    assert query.call_count == 1


def test_a_nested_job_runs_or_fails_with_the_cause(run_script):
    run_script("""
        import ray
        from ray.util.placement_group import placement_group, remove_placement_group
        from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

        raymr.init(num_cpus=2)

        @ray.remote(max_calls=1)
        def submit_job(timeout):
            import raymr.cluster.session

            raymr.cluster.session._FREE_CPU_TIMEOUT_SECONDS = timeout
            try:
                return raymr.from_items([1]).map(lambda n: n + 1).submit(progress=False).result().to_list()
            except raymr.ClusterError as error:
                return str(error)

        def submit_in_placement_group(cpus, timeout):
            group = placement_group([{"CPU": cpus}])
            strategy = PlacementGroupSchedulingStrategy(group, placement_group_capture_child_tasks=True)
            outcome = ray.get(submit_job.options(scheduling_strategy=strategy).remote(timeout))
            remove_placement_group(group)
            return outcome

        assert "no CPU is free" in submit_in_placement_group(2, timeout=0.5)
        assert submit_in_placement_group(1, timeout=60) == [2]

        def run_inner_job(sequential):
            return raymr.from_items([1]).map(lambda n: n + 1).run(sequential=sequential).to_list()

        assert raymr.from_items([True]).map(run_inner_job).run().to_list() == [[2]]
        with pytest.raises(raymr.UsageError, match="sequential=True"):
            raymr.from_items([False]).map(run_inner_job).run()
    """)


def test_a_ray_started_by_raymr_deletes_freed_objects_promptly(run_script):
    run_script("""
        import os
        job = raymr.from_items(["RAY_free_objects_period_milliseconds"]).map(lambda name: os.getenv(name))
        assert job.run().to_list() == ["100"]
    """)


def test_the_raylet_is_registered_before_ray_polls_for_it(run_script):
    run_script("""
        from ray._private import services
        from ray._raylet import GcsClient
        from raymr.cluster import ray_internals

        ray_internals._RAYLET_POLL_TIMEOUT_SECONDS = 120  # a busy machine must not reach it
        get_node, node_counts = services.get_node, []

        def count_nodes(address, node_id):
            node_counts.append(len(GcsClient(address).get_all_node_info()))
            return get_node(address, node_id)

        services.get_node = count_nodes
        raymr.init()
        assert node_counts[0] == 1
    """)
