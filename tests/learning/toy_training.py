"""A small regression, which tests also start as a program: toy_training.py FOLDER dropout|plain [STALL]."""

import sys
import time
from pathlib import Path

import torch
from safetensors.torch import save_file
from torch import nn

from climsignal.learning.checkpoints import Checkpoints
from climsignal.learning.distributed import process_rank
from climsignal.learning.training import Task, TrainingPlan, cosine_decay, train

PLAN = TrainingPlan(epochs=4, learning_rate=0.03, schedule=cosine_decay, clip_norm=5.0, averaged_steps=3)


def problem(dropout, batch_size=8, on_batch=lambda: None):
    torch.manual_seed(0)
    inputs = torch.randn(96, 3)
    targets = inputs @ torch.tensor([[1.0], [-2.0], [0.5]])
    network = nn.Sequential(nn.Linear(3, 16), nn.Tanh(), nn.Dropout(dropout), nn.Linear(16, 1))

    def error(rows):
        device = network[0].weight.device
        return (network(inputs[rows].to(device)) - targets[rows].to(device)).square().mean()

    def loss(rows):
        on_batch()
        return error(rows)

    return network, Task(
        batches=lambda rng: list(rng.permutation(64).reshape(-1, batch_size)),
        loss=loss,
        validate=lambda: error(slice(64, None)).item(),
    )


if __name__ == "__main__":
    folder, calls = Path(sys.argv[1]), []

    def stall():
        calls.append(None)
        if sys.argv[3:] == [str(len(calls))]:
            print("stalled", flush=True)
            time.sleep(600)

    network, task = problem(0.2 if sys.argv[2] == "dropout" else 0.0, on_batch=stall)
    train(network, task, PLAN, torch.device("cpu"), Checkpoints(folder, "toy", every_seconds=0))
    folder.mkdir(exist_ok=True)
    save_file(network.state_dict(), folder / f"rank{process_rank()}.safetensors")
