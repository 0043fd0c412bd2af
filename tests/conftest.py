import os
import socket
import subprocess
import sys
import threading
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import psutil
import pytest
from hypothesis import settings

from climsignal.cli.main import main

settings.register_profile("quick", derandomize=True, max_examples=25, deadline=None, database=None)
settings.load_profile("quick")


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu"):
        import torch

        if not torch.cuda.is_available():
            pytest.skip("no CUDA device")


@pytest.fixture(scope="session")
def shared_data():
    folder = Path(__file__).resolve().parents[2] / "shared" / "data"
    if not folder.is_dir():
        (pytest.fail if os.environ.get("CI") else pytest.skip)("the real data in ../shared/data is absent")
    return folder


@dataclass
class Outcome:
    code: int
    out: str
    err: str


@pytest.fixture
def cli(capsys):
    """Run a `climsignal` command in this process."""

    def run(*arguments):
        with pytest.raises(SystemExit) as stopped:
            main([str(argument) for argument in arguments])
        return Outcome(stopped.value.code or 0, *capsys.readouterr())

    return run


@pytest.fixture
def two_processes():
    """Runs Python with these arguments as `torchrun --nproc-per-node 2` would, but on loopback alone.

    torchrun's own store listens on every interface, so this hosts the store and sets its variables.
    """

    import torch

    def run(*arguments):
        listener = socket.create_server(("127.0.0.1", 0))
        port = listener.getsockname()[1]
        store = torch.distributed.TCPStore(
            "127.0.0.1", port, is_master=True, master_listen_fd=listener.detach()
        )
        environment = {
            **os.environ,
            "TORCHELASTIC_RUN_ID": "test",
            "TORCHELASTIC_USE_AGENT_STORE": "True",
            "TORCHELASTIC_RESTART_COUNT": "0",
            "MASTER_ADDR": "127.0.0.1",
            "MASTER_PORT": str(store.port),
            "WORLD_SIZE": "2",
            "OMP_NUM_THREADS": "1",
            "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo",
        }
        command = [sys.executable, *map(str, arguments)]
        workers = [subprocess.Popen(command, env={**environment, "RANK": rank}) for rank in "01"]
        try:
            assert [worker.wait(300) for worker in workers] == [0, 0]
        finally:
            for worker in workers:
                worker.kill()

    return run


@pytest.fixture
def dying_cluster():
    """Two worker processes on loopback. The first seen running a task whose name holds `word` is killed."""
    from distributed import Client, LocalCluster

    @contextmanager
    def start(word):
        options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
        with LocalCluster(**options) as cluster, Client(cluster, set_as_default=False) as client:
            finished, killed = threading.Event(), []

            def kill_a_busy_worker():
                while not killed and not finished.wait(0.02):
                    busy = [a for a, keys in client.processing().items() if any(word in str(k) for k in keys)]
                    for nanny in [n for n in cluster.workers.values() if n.worker_address in busy][:1]:
                        killed.append(nanny.process.pid)
                        psutil.Process(killed[0]).kill()

            killer = threading.Thread(target=kill_a_busy_worker)
            killer.start()
            try:
                yield cluster.scheduler_address
            finally:
                finished.set()
                killer.join()
        assert killed, "the job ended before a worker could be killed"

    return start
