"""The training loop of every emulator network: bounded in time, validated, resumable and data-parallel."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Generic, TypeVar

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel
from torch.optim.adamw import adamw

from climsignal.learning import distributed
from climsignal.learning.checkpoints import Checkpoints, fingerprint
from climsignal.learning.device import explain_out_of_memory, mixed_precision
from climsignal.runtime.notices import notify
from climsignal.runtime.progress import track

Batch = TypeVar("Batch")

# The clock steers the schedule only after this share of the time, so that a slow first step cannot
# make a run that ends well within its bound differ from the next.
_CLOCK_GRACE = 0.05
_BAR_TICKS = 1000


def cosine_decay(done: float) -> float:
    """A learning-rate factor that falls from 1 to 0 as the fraction done rises from 0 to 1."""
    return (1 + math.cos(math.pi * done)) / 2


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Draw first weights from `seed`, and leave the caller's random numbers alone."""
    with torch.random.fork_rng([]):
        torch.default_generator.manual_seed(seed)
        yield


@dataclass(frozen=True)
class TrainingPlan:
    """AdamW for `epochs`, or until `max_minutes` have passed, whichever comes first.

    With `patience`, it also stops after so many epochs in a row that together lowered the best validation
    loss by no more than the share `min_gain` of it.

    What is validated and kept is a running mean of the weights over about `averaged_steps`. An epoch that
    validates best while the rate is still high would otherwise keep the noise of its last batches.
    """

    epochs: int
    learning_rate: float = 1e-3
    weight_decay: float = 0.0
    max_minutes: float | None = None
    schedule: Callable[[float], float] | None = None  # Fraction done -> factor on the learning rate.
    clip_norm: float | None = None
    seed: int = 0
    averaged_steps: int = 1
    patience: int | None = None
    min_gain: float = 0.0
    betas: tuple[float, float] = (0.9, 0.999)


@dataclass(frozen=True)
class Task(Generic[Batch]):
    """What is learned.

    `batches` lists one epoch's batches, equally many each time, using only the generator that it is
    given. They should be light, such as indices: `loss` loads one and runs the network on it, drawing
    any noise from torch's global generator. `validate` gives the loss on held-out data.
    """

    batches: Callable[[np.random.Generator], Sequence[Batch]]
    loss: Callable[[Batch], Tensor]
    validate: Callable[[], float]


@dataclass
class TrainingLog:
    """`curves` has a row for the untrained network, then one for each epoch or part of one."""

    steps: int = 0
    epochs: float = 0.0
    seconds: float = 0.0
    best_epoch: float = 0.0
    best_validation_loss: float = math.inf
    stopped_by: str = ""  # "epochs", "time", "plateau" or "divergence" once training is over.
    curves: list[dict[str, float]] = field(default_factory=list)


@explain_out_of_memory()
def train(
    network: nn.Module,
    task: Task[Batch],
    plan: TrainingPlan,
    device: torch.device,
    checkpoints: Checkpoints | None = None,
    description: str = "Training",
) -> TrainingLog:
    """Train `network` on `device`, and leave it there in eval mode with the weights that validated best.

    A run resumed from `checkpoints` ends with the same weights as an unbroken one, unless the clock
    ends it. Under `torchrun` each process takes its share of every epoch's batches and the main
    process alone touches `checkpoints`.
    """
    distributed.join_processes(device)
    with torch.random.fork_rng([torch.cuda.current_device()] if device.type == "cuda" else []):
        log = _Training(network.to(device), task, plan, device, checkpoints).run(description)
    if log.stopped_by == "time":
        notify("Training was ended by --max-minutes, so the weights depend on this machine's speed.")
    if log.stopped_by == "divergence":
        notify("Training diverged and was stopped. The weights that validated best until then are kept.")
    return log


class _Objective(nn.Module):
    """A loss as a module, so that DistributedDataParallel sees a single forward pass."""

    def __init__(self, network: nn.Module, loss: Callable[[Any], Tensor]) -> None:
        super().__init__()
        self.network, self.loss = network, loss

    def forward(self, batches: Sequence[Any], index: int) -> Tensor:
        return self.loss(batches[index])


class _Training:
    def __init__(
        self,
        network: nn.Module,
        task: Task[Any],
        plan: TrainingPlan,
        device: torch.device,
        checkpoints: Checkpoints | None,
    ) -> None:
        self.network, self.task, self.plan, self.device = network, task, plan, device
        self.parameters = dict(network.named_parameters())
        # The class torch.optim.AdamW would import a compiler, which takes as long as a small fit.
        self.moments = {
            name: {key: torch.zeros_like(weight) for key, weight in self.parameters.items()}
            for name in ("mean", "square")
        }
        self.moments["count"] = {key: torch.zeros((), device=device) for key in self.parameters}
        self.steps_per_epoch = math.ceil(len(self._batches(0)) / distributed.process_count())
        self.checkpoints = None
        if checkpoints and distributed.is_main_process():
            self.checkpoints = replace(checkpoints, fingerprint=self._fingerprint(checkpoints.fingerprint))
        self.log = TrainingLog()
        self.best = self._weights()
        averaged = network.named_parameters() if plan.averaged_steps > 1 else ()
        self.average = {name: tensor.detach().clone() for name, tensor in averaged}
        self.loss_sum = torch.zeros(2, device=device)  # Over this epoch's sound steps, and their count.
        self._resume()
        self.started = time.monotonic() - self.log.seconds
        self.saved_at = self.log.seconds

    def run(self, description: str) -> TrainingLog:
        objective: nn.Module = _Objective(self.network, self.task.loss)
        if distributed.process_count() > 1:
            objective = DistributedDataParallel(objective)
        if not self.log.curves:
            self._validate(math.nan)
        ticks = self._ticks(objective)
        for _ in track(ticks, description, _BAR_TICKS) if distributed.is_main_process() else ticks:
            pass
        self._save()
        self.network.load_state_dict(self.best)
        self.network.eval()
        return self.log

    def _ticks(self, objective: nn.Module) -> Iterator[int]:
        """Train to the end, yielding once for each tick of the progress bar."""
        shown = 0
        while not self.log.stopped_by:
            epoch, first = divmod(self.log.steps, self.steps_per_epoch)
            batches = self._batches(epoch)
            self.network.train()
            for step in range(first, self.steps_per_epoch):
                index = step * distributed.process_count() + distributed.process_rank()
                self._step(objective, batches, index % len(batches))
                out_of_time = self._share_of_time() >= 1
                if out_of_time or step + 1 == self.steps_per_epoch:
                    self._end_epoch(step + 1, out_of_time)
                if self.checkpoints and self.log.seconds - self.saved_at >= self.checkpoints.every_seconds:
                    self._save()
                due = int(self._fraction_done() * _BAR_TICKS)
                yield from range(shown, due)
                shown = due
                if out_of_time:
                    break

    def _batches(self, epoch: int) -> Sequence[Any]:
        return self.task.batches(np.random.default_rng([self.plan.seed, epoch]))

    def _step(self, objective: nn.Module, batches: Sequence[Any], index: int) -> None:
        # Seeding each step makes its noise independent of where training was resumed.
        self._seed(1, self.log.steps, index)
        factor = self.plan.schedule(self._fraction_done()) if self.plan.schedule else 1.0
        with mixed_precision(self.device):
            loss = objective(batches, index)
        for weight in self.parameters.values():
            weight.grad = None
        loss.backward()
        norm = nn.utils.clip_grad_norm_(
            self.parameters.values(), self.plan.clip_norm or math.inf, foreach=True
        )
        # One batch that overflows must not ruin days of training.
        if norm.isfinite():
            self._descend(self.plan.learning_rate * factor)
            self.loss_sum[0] += distributed.mean_over_processes(loss.detach().float())
            self.loss_sum[1] += 1
        self.log.steps += 1
        self._update_average()
        self.log.epochs = self.log.steps / self.steps_per_epoch
        self.log.seconds = distributed.from_main_process(time.monotonic() - self.started)

    @torch.no_grad()
    def _descend(self, rate: float) -> None:
        gradients = {key: weight.grad for key, weight in self.parameters.items() if weight.grad is not None}
        weights: list[Tensor] = [self.parameters[key] for key in gradients]
        means, squares, counts = ([tensors[key] for key in gradients] for tensors in self.moments.values())
        beta1, beta2 = self.plan.betas
        adamw(
            weights,
            [*gradients.values()],
            means,
            squares,
            [],
            counts,
            fused=True,
            amsgrad=False,
            beta1=beta1,
            beta2=beta2,
            lr=rate,
            weight_decay=self.plan.weight_decay,
            eps=1e-8,
            maximize=False,
        )

    @torch.no_grad()
    def _update_average(self) -> None:
        # At first the window grows with the steps, so that the untrained weights soon drop out.
        share = 1 / min(self.plan.averaged_steps, 1 + self.log.steps / 3)
        for name, mean in self.average.items():
            mean.lerp_(self.parameters[name], share)

    def _seed(self, *stream: int) -> None:
        seed = int(np.random.SeedSequence([self.plan.seed, *stream]).generate_state(1)[0])
        torch.default_generator.manual_seed(seed)
        if self.device.type == "cuda":
            torch.cuda.manual_seed(seed)

    def _share_of_time(self) -> float:
        return self.log.seconds / (60 * self.plan.max_minutes) if self.plan.max_minutes else 0.0

    def _fraction_done(self) -> float:
        by_clock = self._share_of_time()
        return min(1.0, max(self.log.epochs / self.plan.epochs, by_clock if by_clock > _CLOCK_GRACE else 0))

    def _end_epoch(self, steps: int, out_of_time: bool) -> None:
        total, sound = self.loss_sum.tolist()
        self.loss_sum.zero_()
        self._validate(total / sound if sound else math.nan)
        if sound < steps / 2:
            self.log.stopped_by = "divergence"
        elif self.log.epochs >= self.plan.epochs:
            self.log.stopped_by = "epochs"
        elif out_of_time:
            self.log.stopped_by = "time"
        elif self._on_plateau():
            self.log.stopped_by = "plateau"

    def _on_plateau(self) -> bool:
        losses, patience = [row["validation_loss"] for row in self.log.curves], self.plan.patience
        if not patience or len(losses) <= patience:
            return False
        before = min(losses[:-patience])
        return before - self.log.best_validation_loss <= self.plan.min_gain * abs(before)

    def _validate(self, training_loss: float) -> None:
        self.network.eval()
        latest = self._weights()
        self.network.load_state_dict(latest | self.average)
        self._seed(2)  # The same noise each time, so that epochs compare fairly.
        with torch.no_grad():
            loss = float(self.task.validate()) if distributed.is_main_process() else math.nan
        loss = distributed.from_main_process(loss)
        log = self.log
        if loss < log.best_validation_loss:
            log.best_epoch, log.best_validation_loss, self.best = log.epochs, loss, self._weights()
        self.network.load_state_dict(latest)
        log.curves.append(
            {
                "epoch": log.epochs,
                "seconds": log.seconds,
                "training_loss": training_loss,
                "validation_loss": loss,
            }
        )
        if self.checkpoints:
            self.checkpoints.folder.mkdir(parents=True, exist_ok=True)
            pd.DataFrame(log.curves).to_csv(self.checkpoints.folder / "curves.csv", index=False)

    def _weights(self) -> dict[str, Tensor]:
        return {name: tensor.detach().clone() for name, tensor in self.network.state_dict().items()}

    def _fingerprint(self, of_data: str) -> str:
        schedule = self.plan.schedule and [self.plan.schedule(done / 16) for done in range(17)]
        shapes = {name: tuple(tensor.shape) for name, tensor in self.network.state_dict().items()}
        plan = {**vars(self.plan), "schedule": schedule}
        return fingerprint(of_data, plan, shapes, self.steps_per_epoch, distributed.process_count())

    def _save(self) -> None:
        if not self.checkpoints:
            return
        tensors = {"loss/sum": self.loss_sum}
        tensors |= {f"network/{name}": tensor for name, tensor in self.network.state_dict().items()}
        tensors |= {f"best/{name}": tensor for name, tensor in self.best.items()}
        tensors |= {f"average/{name}": tensor for name, tensor in self.average.items()}
        for kind, moments in self.moments.items():
            tensors |= {f"{kind}/{name}": tensor for name, tensor in moments.items()}
        self.checkpoints.write(asdict(self.log), tensors)
        self.saved_at = self.log.seconds

    def _resume(self) -> None:
        stored = distributed.from_main_process(self.checkpoints.read() if self.checkpoints else None)
        if stored is None:
            return
        state, tensors = stored
        groups: dict[str, dict[str, Tensor]] = {}
        for key, tensor in tensors.items():
            group, name = key.split("/", 1)
            groups.setdefault(group, {})[name] = tensor
        self.log = TrainingLog(**state)
        self.loss_sum.copy_(groups.pop("loss")["sum"])
        self.network.load_state_dict(groups.pop("network"))
        self.best = groups.pop("best")
        self.average = {name: tensor.to(self.device) for name, tensor in groups.pop("average", {}).items()}
        for kind, moments in self.moments.items():
            for name, tensor in moments.items():
                tensor.copy_(groups[kind][name])
        if self.checkpoints:
            notify(f"Training resumed from its checkpoint, {self.log.epochs:.3g} epochs in.")
