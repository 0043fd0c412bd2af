"""Checkpoints: one safetensors file with a JSON header, replaced whole, and tied to its settings and data."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open
from torch import Tensor

from climsignal.learning.saved import write_tensors
from climsignal.runtime.notices import notify


def fingerprint(*parts: Any) -> str:
    """A digest of arrays, tensors and anything that JSON can hold."""
    digest = hashlib.sha256()
    for part in parts:
        if isinstance(part, Tensor):
            part = part.detach().cpu().numpy()
        if isinstance(part, np.ndarray):
            digest.update(f"{part.dtype}{part.shape}".encode())
            digest.update(np.ascontiguousarray(part).data)
        else:
            digest.update(json.dumps(part, sort_keys=True, default=str).encode())
    return digest.hexdigest()


@dataclass(frozen=True)
class Checkpoints:
    """Where one network's training keeps its state. `fingerprint` must cover its settings and its data."""

    folder: Path
    fingerprint: str
    every_seconds: float = 30.0

    @property
    def path(self) -> Path:
        return self.folder / "checkpoint.safetensors"

    def write(self, state: Mapping[str, Any], tensors: Mapping[str, Tensor]) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        draft = self.path.with_suffix(".draft")
        write_tensors(draft, tensors, {"fingerprint": self.fingerprint, "state": json.dumps(state)})
        draft.replace(self.path)

    def read(self) -> tuple[dict[str, Any], dict[str, Tensor]] | None:
        """What was last written under this fingerprint, if anything."""
        if not self.path.exists():
            return None
        try:
            with safe_open(self.path, "pt") as stored:
                header, names = stored.metadata() or {}, stored.keys()
                if header.get("fingerprint") == self.fingerprint:
                    return json.loads(header["state"]), {n: stored.get_tensor(n).clone() for n in names}
            notify(
                f"The checkpoint in {self.folder} is of other settings or data, so training starts afresh."
            )
        except SafetensorError:
            notify(f"The checkpoint in {self.folder} is damaged, so training starts afresh.")
        return None
