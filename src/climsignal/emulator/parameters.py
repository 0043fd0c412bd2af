"""The base of every fitted part: parameters with named axes, which can be labelled, cut, moved and saved."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import MISSING, dataclass, field, fields, replace
from typing import Any, Self, get_args

import numpy as np
import torch
import xarray as xr
from numcodecs import BitRound
from torch import Tensor

EVERY = slice(None)
Index = slice | Tensor


def axes(names: str, *, bits: int | None = None, default: Any = MISSING) -> Any:
    """Declare an array. `step` may only come first, and `cell` only last.

    With `bits`, `Part.of` keeps that many binary digits after the first, so that it is saved in less room.
    """
    return field(default=default, metadata={"axes": names.split(), "bits": bits})


@dataclass(frozen=True, eq=False)
class Part:
    """Fields are arrays or tensors with `axes`, other parts, or anything that JSON can hold.

    A field that is added with a default takes it in models that were saved before.
    """

    @classmethod
    def of(cls, **values: Any) -> Self:
        """With each array as a float32 tensor."""
        for one in fields(cls):
            if "axes" in one.metadata and values.get(one.name) is not None:
                tensor = torch.as_tensor(values[one.name]).float().contiguous()
                if bits := one.metadata["bits"]:
                    rounded = BitRound(bits).encode(tensor.cpu().numpy())
                    tensor = torch.from_numpy(rounded.view(np.float32).reshape(tensor.shape))
                values[one.name] = tensor
        return cls(**values)

    @property
    def parameters(self) -> xr.Dataset:
        """This part's own arrays on their named axes, with its other values as attributes."""
        labelled = xr.Dataset()
        for one, value in ((one, getattr(self, one.name)) for one in fields(self)):
            if "axes" in one.metadata and value is not None:
                labelled[one.name] = one.metadata["axes"], value.cpu() if isinstance(value, Tensor) else value
            elif not isinstance(value, Part | Mapping | None):
                labelled.attrs[one.name] = value
        return labelled

    def walk(self, path: str = "") -> Iterator[tuple[str, "Part"]]:
        """This part and all within it, by paths such as `variability/modes`."""
        yield path, self
        for one in fields(self):
            if isinstance(inner := getattr(self, one.name), Part):
                yield from inner.walk(f"{path}/{one.name}".lstrip("/"))

    def state(self) -> dict[str, Any]:
        """All that `restore` needs, as dictionaries within dictionaries."""
        values = {one.name: getattr(self, one.name) for one in fields(self)}
        return {name: value.state() if isinstance(value, Part) else value for name, value in values.items()}

    @classmethod
    def restore(cls, state: Mapping[str, Any]) -> Self:
        values = {name: tuple(value) if isinstance(value, list) else value for name, value in state.items()}
        for one in fields(cls):
            for kind in get_args(one.type) or [one.type]:
                if isinstance(kind, type) and issubclass(kind, Part) and values.get(one.name) is not None:
                    values[one.name] = kind.restore(state[one.name])
        return cls(**values)

    def to(self, device: torch.device) -> Self:
        return self._mapped(lambda tensor, _: tensor.to(device))

    def subset(self, cells: Index = EVERY, steps: Index = EVERY) -> Self:
        """These cells, and these steps of the year in this order. A step may be named more than once."""

        def cut(tensor: Tensor, names: list[str]) -> Tensor:
            tensor = _take(tensor, -1, cells) if names[-1:] == ["cell"] else tensor
            return _take(tensor, 0, steps) if names[:1] == ["step"] else tensor

        return self._mapped(cut)

    def along(self, axis: str, index: Tensor) -> Self:
        """These entries, wherever an array has that axis."""
        return self._mapped(
            lambda tensor, names: tensor.index_select(names.index(axis), index) if axis in names else tensor
        )

    def _mapped(self, change: Callable[[Tensor, list[str]], Tensor]) -> Self:
        changed: dict[str, Any] = {}
        for one in fields(self):
            if isinstance(value := getattr(self, one.name), Tensor):
                changed[one.name] = change(value, one.metadata["axes"])
            elif isinstance(value, Part):
                changed[one.name] = value._mapped(change)
        return replace(self, **changed)


def _take(tensor: Tensor, axis: int, index: Index) -> Tensor:
    if isinstance(index, slice):
        return tensor[index] if axis == 0 else tensor[..., index]
    if axis == 0:
        return tensor.index_select(0, index)
    # Along the last axis, `gather` is several times faster than indexing.
    return tensor.gather(-1, index.to(tensor.device).expand(*tensor.shape[:-1], -1))
