"""Scores of an emulator and of the baselines against real runs, summed a year at a time."""

from collections import defaultdict
from collections.abc import Mapping

import numpy as np
import xarray as xr

from climsignal.emulator.layout import Layout
from climsignal.emulator.scoring.behaviour import Behaviour, RainTally, departures, has_rain
from climsignal.emulator.scoring.forecasts import Baselines, Forecast, masked
from climsignal.emulator.scoring.trials import RealYear, Trial
from climsignal.stats.scores import fair_crps, half_mean_distance, rank_counts

# A value below this share of its variable's mean size counts as zero, and has no relative error.
_NEGLIGIBLE = 1e-3


class ErrorTally:
    """Means are by area over valid cells, and maxima over every valid cell and month."""

    def __init__(self, layout: Layout, magnitude: np.ndarray) -> None:
        self._weights = layout.weights.astype(float)
        self._least = (_NEGLIGIBLE * magnitude[:, None]).astype(np.float32)
        self._sums = np.zeros((4, len(layout.variables)))
        self._largest = np.zeros((2, len(layout.variables)))
        self._months = 0

    def add(self, forecast: np.ndarray, truth: np.ndarray) -> None:
        """Both are (step, variable, cell), and zero where masked."""
        if not len(truth):
            return
        error, size = np.abs(forecast - truth), np.abs(truth)
        counted = size > self._least
        relative = error * counted / np.maximum(size, self._least + np.finfo(np.float32).tiny)
        for total, values in zip(self._sums, (error, error**2, relative, counted), strict=True):
            total += np.vecdot(values.sum(0, dtype=np.float32), self._weights)
        self._largest = np.maximum(self._largest, [values.max(0).max(-1) for values in (error, relative)])
        self._months += len(error)

    def result(self) -> xr.Dataset:
        absolute, square, relative, counted = self._sums
        scores = {
            "mae": absolute / self._months,
            "rmse": np.sqrt(square / self._months),
            "mare": relative / counted,
            "max_ae": np.where(self._months, self._largest[0], np.nan),
            "max_are": np.where(counted > 0, self._largest[1], np.nan),
            "nonzero_share": counted / self._months,
        }
        return xr.Dataset({name: ("variable", v) for name, v in scores.items()}).assign(months=self._months)


class EnsembleTally:
    def __init__(self, layout: Layout, members: int, seed: int) -> None:
        self._layout, self._members, self._rng = layout, members, np.random.default_rng(seed)
        self._weights = layout.weights.astype(float)
        self._crps, self._variance, self._square_error = np.zeros((3, *layout.valid.shape))
        self._crps_with_floor = np.zeros(layout.valid.shape)
        self._ranks = np.zeros((len(layout.variables), members + 1))
        self._months = self._months_with_floor = 0

    def add(self, members: np.ndarray, truths: np.ndarray, has_floor: bool) -> None:
        """Both are (member, step, variable, cell), and zero where masked."""
        for index, weights in enumerate(self._weights):
            drawn, real = members[:, :, index], truths[:, :, index]
            crps = fair_crps(drawn, real).sum((0, 1))
            self._crps[index] += crps
            self._crps_with_floor[index] += crps * has_floor
            offsets = drawn - drawn[0]
            self._square_error[index] += ((offsets.mean(0) + (drawn[0] - real)) ** 2).sum((0, 1))
            self._variance[index] += len(real) * offsets.var(0, ddof=1).sum(0)
            self._ranks[index] += sum(rank_counts(drawn, truth, weights, self._rng) for truth in real)
        self._months += self._layout.steps_per_year * len(truths)
        self._months_with_floor += self._layout.steps_per_year * len(truths) * has_floor

    def result(self, floor: np.ndarray) -> tuple[xr.Dataset, xr.Dataset]:
        """Scores, and what lies behind them. `floor` is the (variable,) CRPS of real members."""
        layout = self._layout
        # The mean of a few members strays from the true mean, which widens its error by this factor.
        variance = self._variance / self._months * (1 + 1 / self._members)
        square_error = self._square_error / self._months
        scores = {
            "crps": layout.area_mean(self._crps) / self._months,
            "crps_over_floor": layout.area_mean(self._crps_with_floor) / self._months_with_floor / floor,
            "spread_skill": np.sqrt(layout.area_mean(variance) / layout.area_mean(square_error)),
        }
        maps = {
            "crps_map": self._crps / self._months,
            "spread_map": variance**0.5,
            "skill_map": square_error**0.5,
        }
        details = xr.Dataset(
            {k: layout.cells.unstack(masked(v, layout), ["variable"]) for k, v in maps.items()}
        )
        details["rank_histogram"] = ("variable", "rank"), self._ranks / self._ranks.sum(1, keepdims=True)
        return xr.Dataset({name: ("variable", values) for name, values in scores.items()}), details


MODES = ("one_step", "free")
NOISE_FLOOR = "noise_floor"
_SAMPLE_POINTS = 2000


def along(dim: str, parts: Mapping[str, xr.Dataset]) -> xr.Dataset:
    """Join labelled parts. What a part lacks is NaN."""
    joined = xr.concat(list(parts.values()), dim, "all", "minimal", "override", join="outer")
    return joined.assign_coords({dim: list(parts)})


class ScatterSample:
    """Cells drawn by area, evenly from every run and year. The same seed draws the same ones."""

    def __init__(self, trial: Trial, seed: int) -> None:
        self._rng, self._cumulative = np.random.default_rng(seed), trial.layout.weights.cumsum(1, dtype=float)
        self._each = -(-_SAMPLE_POINTS // sum(trial.counts.values()))
        self._points: list[np.ndarray] = []

    def add(self, real: RealYear, forecast: Forecast) -> None:
        for run in range(len(real.runs)):
            if not (steps := range(real.fields.shape[1])[real.known_before(run)]):
                continue
            months = self._rng.choice(steps, self._each)
            chance = self._rng.random(self._each)
            cells = [np.searchsorted(row, chance * row[-1], side="right") for row in self._cumulative]
            chosen = run, months, np.arange(len(cells))[:, None], np.array(cells)
            self._points.append(
                np.stack([f[chosen] for f in (real.fields, forecast.one_step, forecast.free)])
            )

    def result(self) -> xr.Dataset:
        points = np.concatenate([np.empty((3, len(self._cumulative), 0), np.float32), *self._points], axis=-1)
        names = ("sample_real", "sample_one_step", "sample_free")
        return xr.Dataset(
            {name: (("variable", "point"), values) for name, values in zip(names, points, strict=True)},
            {"point": np.arange(points.shape[-1])},
        )


class Yardsticks:
    """The scores of climatology, of persistence and of the real members against each other."""

    def __init__(self, trial: Trial) -> None:
        self._layout, self._baselines = trial.layout, Baselines(trial)
        self.magnitude = self._baselines.magnitude
        self._persistence, self._climatology, self._floor = (
            ErrorTally(trial.layout, self.magnitude) for _ in range(3)
        )
        self._crps, self._months = np.zeros(trial.layout.valid.shape), 0

    def add(self, real: RealYear) -> None:
        for index, (climatology, persistence) in enumerate(self._baselines(real)):
            known, truth = real.known_before(index), real.fields[index]
            self._persistence.add(persistence[known], truth[known])
            self._climatology.add(climatology, truth)
        if len(real.peers) > 1:
            count = len(real.runs)
            for truth, anomaly in zip(real.fields, departures(real.peers), strict=False):
                self._floor.add(truth - anomaly, truth)
            for index, total in enumerate(self._crps):
                total += count * half_mean_distance(real.peers[:, :, index]).sum(0)
            self._months += self._layout.steps_per_year * count

    @property
    def crps_floor(self) -> np.ndarray:
        return self._layout.area_mean(self._crps) / self._months

    def result(self) -> dict[str, xr.Dataset]:
        # Scaled departures stand for errors in size only, so they give no relative errors.
        floor = self._floor.result().drop_vars(["mare", "max_are", "nonzero_share"])
        return {
            "persistence": along("mode", {"one_step": self._persistence.result()}),
            "climatology": along("mode", dict.fromkeys(MODES, self._climatology.result())),
            NOISE_FLOOR: along("mode", {"free": floor}).assign(crps=("variable", self.crps_floor)),
        }


class Skill:
    """One emulator against the real runs."""

    def __init__(self, trial: Trial, magnitude: np.ndarray, members: int, seed: int) -> None:
        self._trial, self.behaviour = trial, Behaviour(trial, range(members))
        self._one_step, self._free = (ErrorTally(trial.layout, magnitude) for _ in MODES)
        self._ablated: dict[str, ErrorTally] = defaultdict(lambda: ErrorTally(trial.layout, magnitude))
        self._ensemble, self._sample = EnsembleTally(trial.layout, members, seed), ScatterSample(trial, seed)
        self._rain = RainTally(trial.layout) if has_rain(trial.layout) else None
        self._january: dict[str, np.ndarray] = {}
        self.extrapolated: list[int] = []

    def add(self, real: RealYear, forecast: Forecast) -> None:
        members = forecast.members
        for index, truth in enumerate(real.fields):
            known = real.known_before(index)
            self._one_step.add(forecast.one_step[index, known], truth[known])
            self._free.add(forecast.free[index], truth)
            for name, guesses in forecast.ablated.items():
                self._ablated[name].add(guesses[index, known], truth[known])
        self._ensemble.add(members, real.fields, has_floor=len(real.peers) > 1)
        self._sample.add(real, forecast)
        self.behaviour.add(real.year, range(len(members)), members)
        if self._rain:
            self._rain.add(forecast.one_step)
        if forecast.extrapolated:
            self.extrapolated.append(real.year)
        if real.year == self._trial.years[-1]:
            prediction = members[:, 0].mean(0, dtype=float)
            self._january = {
                "january_prediction": prediction,
                "january_uncertainty": members[:, 0].std(0, dtype=float, ddof=1),
                "january_error": prediction - real.fields[0, 0],
            }

    def ablations(self) -> dict[str, xr.Dataset]:
        return {name: along("mode", {"one_step": tally.result()}) for name, tally in self._ablated.items()}

    def result(self, crps_floor: np.ndarray) -> tuple[xr.Dataset, xr.Dataset]:
        """Scores, and the maps and samples behind them."""
        layout = self._trial.layout
        errors = along("mode", {"one_step": self._one_step.result(), "free": self._free.result()})
        scores, details = self._ensemble.result(crps_floor)
        for name, field in self._january.items():
            details[name] = layout.cells.unstack(masked(field, layout), ["variable"])
        if self._rain:
            details["one_step_rain_histogram"] = self._rain.shares()
        return errors.merge(scores), details.merge(self._sample.result())
