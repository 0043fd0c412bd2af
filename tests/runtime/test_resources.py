import os
import subprocess
import sys
import threading
from types import SimpleNamespace

import psutil
import pytest

from climsignal import InputError
from climsignal.runtime import executor, resources, threads
from climsignal.runtime.notices import collect_notices, notify
from climsignal.runtime.resources import require_memory

GIB = 2**30


@pytest.fixture
def machine(tmp_path, monkeypatch):
    """Describes a job on a node of 64 cores and 256 GiB."""
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(total=256 * GIB))
    monkeypatch.setattr(psutil.Process, "cpu_affinity", lambda _: range(64), raising=False)
    monkeypatch.setattr(resources, "CGROUP_ROOT", tmp_path)
    monkeypatch.setattr(resources, "CGROUP_MEMBERSHIP", tmp_path / "membership")

    def describe(files, variables):
        monkeypatch.setattr(os, "environ", variables)
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}\n")

    return describe


VERSION_2 = {
    "membership": "0::/job/step",
    "job/memory.max": 4 * GIB,
    "job/cpu.max": "250000 100000",
    "job/step/memory.max": "max",
    "job/step/cpu.max": "max 100000",
}
VERSION_1 = {
    "membership": "4:memory:/job\n2:cpu,cpuacct:/job",
    "memory/job/memory.limit_in_bytes": 2 * GIB,
    "cpu,cpuacct/job/cpu.cfs_quota_us": -1,
    "cpu,cpuacct/job/cpu.cfs_period_us": 100000,
    "cpu,cpuacct/cpu.cfs_quota_us": 800000,
    "cpu,cpuacct/cpu.cfs_period_us": 100000,
}


@pytest.mark.parametrize(
    ("files", "variables", "cores", "gib"),
    [
        ({}, {}, 64, 256),
        (VERSION_2, {}, 3, 4),
        (VERSION_1, {}, 8, 2),
        ({}, {"SLURM_MEM_PER_NODE": "8192", "SLURM_CPUS_PER_TASK": "4"}, 4, 8),
        ({}, {"SLURM_MEM_PER_CPU": "1024", "SLURM_CPUS_ON_NODE": "6"}, 6, 6),
        ({}, {"SLURM_MEM_PER_NODE": "0", "OMP_NUM_THREADS": "2"}, 2, 256),
    ],
)
def test_a_job_knows_what_it_is_given(machine, files, variables, cores, gib):
    machine(files, variables)
    assert resources.available_cores() == cores
    require_memory(gib * GIB, "This", "")
    with pytest.raises(InputError, match=f"given {gib}.0 GiB"):
        require_memory(gib * GIB + 1, "This", "")


def test_tasks_run_side_by_side_and_return_in_order(machine):
    machine({}, {"SLURM_CPUS_PER_TASK": "3"})
    three = threading.Barrier(3, timeout=30)
    assert list(threads.map_threads(lambda n: (three.wait(), n)[1], range(9))) == list(range(9))


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks")
def test_forked_workers_end_when_their_parent_is_killed():
    script = (
        "import os, time; from climsignal.runtime import threads; threads.available_cores = lambda: 2\n"
        "list(threads.map_forked(lambda _: (os.write(1, b'started\\n'), time.sleep(90)), range(4)))"
    )
    with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE, bufsize=0) as parent:
        assert [parent.stdout.readline() for _ in range(2)] == [b"started\n"] * 2
        parent.kill()
        assert parent.stdout.read() == b""  # A worker that lived on would start another task.


def test_notices_of_forked_workers_reach_the_report(monkeypatch):
    monkeypatch.setattr(threads, "available_cores", lambda: 2)
    with collect_notices() as notices:
        assert list(threads.map_forked(lambda n: notify(f"Task {n % 2}") or n, range(4))) == [0, 1, 2, 3]
    assert notices == ["Task 0", "Task 1"]


def test_work_ends_when_every_dask_worker_has_died(monkeypatch):
    from distributed import LocalCluster

    monkeypatch.setattr(executor, "SECONDS_WITHOUT_WORKERS", 0.2)
    options = {"n_workers": 1, "processes": False, "protocol": "tcp", "host": "127.0.0.1"}
    with LocalCluster(dashboard_address=None, **options) as cluster:

        def tasks():
            cluster.sync(cluster.workers[0].close)
            yield 1

        with pytest.raises(InputError, match="Every Dask worker"):
            list(executor.map_tasks(max, 0, tasks(), cluster.scheduler_address))
