import os
import socket
import subprocess
import sys

import pytest
import torch


@pytest.fixture
def two_processes():
    """Runs Python with these arguments as `torchrun --nproc-per-node 2` would, but on loopback alone.

    torchrun's own store listens on every interface, so this hosts the store and sets its variables.
    """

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
