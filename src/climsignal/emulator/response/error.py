"""The error of the forced response, apart from internal variability: its size, and draws of it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import ArrayLike
from scipy.linalg import block_diag
from torch import Tensor

from climsignal.emulator.parameters import Part, axes
from climsignal.emulator.response.prior import WITHOUT_TROPOSPHERIC
from climsignal.emulator.response.regression import Regression
from climsignal.stats.eof import leading_eofs, symmetric_root
from climsignal.stats.harmonics import harmonics

# Years apart that count as 1 K apart. Time stands for what the table leaves out, such as changes of land use.
_YEARS_A_KELVIN = 60.0
# The error of form is a Gaussian process, of this many random Fourier features and this scale in K.
_WAVES, _SCALE = 8, 1.5
# Its floor and growth: for warming in K, for another area mean in its response to 1 K, and for local
# departures in a cell's noise. The growth is the likeliest on left-out scenarios of CMIP5 and CMIP6 models.
_FLOORS, _GROWTHS = (0.04, 0.04, 0.08), (0.075, 0.075, 0.14)
# Local departures grow this much faster under aerosol that no run has had. It lets UKESM1's steps cover
# every zone and season of its ARISE runs, of which the Arctic winter is the hardest.
_AEROSOL_STRETCH = 11.0
_STATES_APART, _MOST_EOFS = 0.1, 16


@dataclass(frozen=True, eq=False)
class ResponseError(Part):
    """error(t) = Σ (x(t) · gains ξ + √(floor² + (growth r(t))²) g(t)) map, over three sources.

    The sources are the amount of warming, which all variables share; each variable's own area mean; and local
    departures, whose maps are EOFs of decadal variability. The first term, with standard normal ξ, is the
    posterior of the coefficients on the features x and a constant. The second is the error of the emulator's
    form: g is a smooth Gaussian process of unit variance (Rahimi and Recht 2007), and r = √(d (1 + w²)) for
    an area mean, or d for local departures. d is the distance, in K of warming by each predictor, to the
    nearest year of any training run, and w is the warming from the mean of those years.
    """

    gains: Tensor = axes("variable source coefficient direction", bits=8)
    seasonal_gains: Tensor = axes("variable coefficient direction", bits=8)
    """Of the local source, for the sine and the cosine of the annual cycle."""
    floor: Tensor = axes("variable source")
    growth: Tensor = axes("variable source")
    maps: Tensor = axes("variable map cell", bits=5)
    """One for each of the first two sources, then the EOFs."""
    to_state: Tensor = axes("feature coordinate")
    visited: Tensor = axes("state coordinate_or_time", bits=12)
    first_year: int = 0
    aerosol_coordinates: tuple[int, ...] = ()
    aerosol_stretch: float = 0.0
    """For local departures, the distance along those coordinates alone adds so many times itself to d."""

    @classmethod
    def fit(cls, regression: Regression) -> Self:
        data, temperature_index = regression.data, regression.temperature_index
        unscale = np.outer(*[np.append(1 / regression.gains, 1)] * 2)
        gains, seasonal, sizes = [], [], []
        for index, one in enumerate(regression.variables):
            annual, cycle = one.harmonics[0], one.harmonics[:2][-1]
            local, local_cycle = (block_diag(h.root @ h.root.T, 1 / data.year_count) for h in (annual, cycle))
            warming = regression.warming.covariance * (temperature_index is not None)
            own = one.area_mean.covariance * (index != temperature_index)
            gains.append([symmetric_root(covariance * unscale) for covariance in (warming, own, local)])
            ratio = np.sqrt(np.mean(cycle.residuals**2) / (np.mean(annual.residuals**2) + 1e-30))
            seasonal.append(ratio * (cycle is not annual) * symmetric_root(local_cycle * unscale))
            sizes.append([1, one.scale * (index != temperature_index), 1])
        maps = np.array([[one.scaling, one.profile] for one in regression.variables])
        eofs = _eofs(np.stack([one.residuals for one in regression.variables], 1), data.layout.weights)
        states = np.concatenate([one.features for one in regression.series(0)]) @ regression.prior.states
        years = np.concatenate([run.years for run in data.runs])
        return cls.of(
            gains=np.array(gains),
            seasonal_gains=np.array(seasonal),
            maps=np.concatenate([maps, eofs], 1),
            to_state=regression.prior.states / regression.gains[:, None],
            aerosol_coordinates=tuple(np.flatnonzero(regression.prior.is_aerosol_state).tolist()),
            aerosol_stretch=_AEROSOL_STRETCH,
            **error_of_form(sizes, regression.prior.form_errors(regression.is_global), states, years),
        )

    def widened(self, infers_aerosol: bool) -> Self:
        """If tropospheric aerosol is inferred, the form of the area means errs as if it were no input."""
        if not infers_aerosol:
            return self
        factors = self.floor.new_tensor([WITHOUT_TROPOSPHERIC, WITHOUT_TROPOSPHERIC, 1])
        return replace(self, floor=self.floor * factors, growth=self.growth * factors)

    def weights(self, replicates: Sequence[int]) -> Tensor:
        """(replicate, map, direction) standard normal values, fixed by each replicate's number.

        Each variable has a row for its own area mean. They follow the rows of the other maps.
        """
        variables, maps, _ = self.maps.shape
        shape = (maps - 1 + variables, 3 * self.gains.shape[-1] + 2 * _WAVES)
        drawn = [
            np.random.default_rng([1, number]).standard_normal(shape, np.float32) for number in replicates
        ]
        return torch.from_numpy(np.stack(drawn)).to(self.gains.device)

    def amplitudes(self, features: Tensor, years: ArrayLike, weights: Tensor) -> Tensor:
        """(row, step, variable, map) from standardised (row, step, feature) features in each row's year."""
        warming, mean, local = self._directions(features, years)
        variables = len(self.maps)
        each = [
            torch.einsum("rmvd,rd->rmv", warming, weights[:, 0, : warming.shape[-1]])[..., None],
            torch.einsum("rmvd,rvd->rmv", mean, weights[:, -variables:, : mean.shape[-1]])[..., None],
            (weights[:, 1:-variables, : local.shape[-1]] @ local.flatten(1, 2).mT.squeeze(0)).mT.unflatten(
                1, local.shape[1:3]
            ),
        ]
        return torch.cat(each, -1)

    def change(self, amplitudes: Tensor) -> Tensor:
        return torch.einsum("rmvp,vpc->rmvc", amplitudes, self.maps)

    def standard_deviation(self, features: Tensor, years: ArrayLike, annual: bool = False) -> Tensor:
        """(row, step, variable, cell) over endless replicates; if `annual`, of the year's mean."""
        directions = [
            one.mean(1, keepdim=True) if annual else one for one in self._directions(features, years)
        ]
        variances = torch.stack([one.square().sum(-1) for one in directions], -1)
        squares = self.maps.square()
        by_source = torch.cat([squares[:, :2], squares[:, 2:].sum(1, keepdim=True)], 1)
        return torch.einsum("rmvs,vsc->rmvc", variances, by_source).sqrt_()

    def _directions(self, features: Tensor, years: ArrayLike) -> list[Tensor]:
        """For each source, (row, step, variable, direction): the effect of each standard normal value."""
        rows, steps, _ = features.shape
        padded = torch.nn.functional.pad(features, (0, 1), value=1.0)
        fitted = torch.einsum("rmf,vsfd->srmvd", padded, self.gains)
        reach, process = self._form(features.mean(1), years)
        sizes = torch.hypot(self.floor, self.growth * reach[:, None]).permute(2, 0, 1)
        form = (sizes[:, :, None, :, None] * process[:, None, None]).expand(-1, -1, steps, -1, -1)
        warming, mean, local = torch.cat([form, fitted], -1)
        waves = padded.new_tensor(np.sqrt(steps) * harmonics(steps, 1)[1:].T)
        seasonal = torch.einsum("rmf,vfd,mw->rmvwd", padded, self.seasonal_gains, waves)
        return [warming, mean, torch.cat([local, seasonal.reshape(rows, steps, len(self.maps), -1)], -1)]

    def _form(self, features: Tensor, years: ArrayLike) -> tuple[Tensor, Tensor]:
        """The (row, source) r, and (row, direction) Fourier features whose squares sum to one."""
        state = features @ self.to_state
        time = state.new_tensor((np.broadcast_to(years, len(state)) - self.first_year) / _YEARS_A_KELVIN)
        # However far apart the dates, as those of a control run may be, they add no more than 1 K.
        apart = (time[:, None] - self.visited[:, -1]).abs_().clamp_(max=1)
        distance = torch.hypot(torch.cdist(state, self.visited[:, :-1]), apart).amin(1)
        frequencies = np.random.default_rng(0).standard_normal((state.shape[1] + 1, _WAVES)) / _SCALE
        phases = torch.column_stack([state, time]) @ state.new_tensor(frequencies)
        wide = (distance * (1 + state.sum(1) ** 2)).sqrt()
        if along := list(self.aerosol_coordinates):
            unseen = torch.cdist(state[:, along], self.visited[:, along]).amin(1)
            distance = torch.hypot(distance, self.aerosol_stretch * unseen)
        return torch.stack([wide, wide, distance], 1), torch.cat(
            [phases.cos(), phases.sin()], 1
        ) / _WAVES**0.5


def error_of_form(
    sizes: ArrayLike, factors: tuple[float, float], states: np.ndarray, years: np.ndarray
) -> dict[str, Any]:
    """Its fields, from (variable, source) sizes, `Prior.form_errors` and each training year's state."""
    every = np.column_stack([states, (years - years.min()) / _YEARS_A_KELVIN])
    return {
        "floor": np.multiply(sizes, _FLOORS) * np.sign([*factors, 1]),
        "growth": np.multiply(sizes, _GROWTHS) * [*factors, 1],
        "visited": every[np.unique((every / _STATES_APART).round(), axis=0, return_index=True)[1]],
        "first_year": int(years.min()),
    }


def _eofs(residuals: np.ndarray, area: np.ndarray) -> np.ndarray:
    """(variable, EOF, cell) of (decade, variable, cell) residuals. Each cell keeps its variance."""
    variance = np.mean(residuals**2, 0)
    standard = (residuals * np.sqrt(area / (variance + 1e-30))).reshape(len(residuals), -1)
    eofs = np.tensordot(leading_eofs(standard @ standard.T, _MOST_EOFS).T, residuals, 1)
    return (eofs * np.sqrt(variance / (np.sum(eofs**2, 0) + 1e-30))).transpose(1, 0, 2)
