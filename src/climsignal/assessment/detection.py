"""In which year is an intervention detected in one run, by its dates alone?

A run's score is the running mean of how far its date lies from the reference's usual date, in units of
the reference's spread. It is detected when the score first passes a limit, on either side. The limit
is one that the greatest score of a whole reference run passes with the stated chance, so the false
rate is per run, not per year.
"""

import numpy as np
import scipy

FALSE_RATE = 0.05
FEWEST_FOR_EMPIRICAL_NULL = 19
"""With fewer reference runs, none of them marks the highest twentieth."""

_RUNNING_YEARS, _CENTRE_YEARS, _SPREAD_YEARS = 5, 4.0, 12.0
_SIMULATED_RUNS = 1000


def detection_steps(dates: np.ndarray, reference: np.ndarray, first_step: int) -> np.ndarray:
    """For (member, year) dates, the first step from `first_step` at which each is detected, or infinity."""
    scores = np.abs(_scores(dates, *_climate(reference), first_step))
    passed = scores > _limit(reference, first_step)
    return np.where(passed.any(axis=1), first_step + passed.argmax(axis=1), np.inf)


def _smoother(years: int) -> np.ndarray:
    """(year, year) weights of a local straight-line fit, which does not flatten a trend at the ends."""
    apart = np.arange(years) - np.arange(years)[:, None]
    near = np.exp(-0.5 * (apart / _CENTRE_YEARS) ** 2)
    first, second = ((near * apart**power).sum(axis=1, keepdims=True) for power in (1, 2))
    weights = near * (second - first * apart)
    return weights / weights.sum(axis=1, keepdims=True)


def _climate(reference: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The usual date and its spread, (..., 1, year), from (..., member, year)."""
    centre = reference.mean(axis=-2, keepdims=True) @ _smoother(reference.shape[-1]).T
    return centre, _spread(((reference - centre) ** 2).mean(axis=-2, keepdims=True))


def _spread(variance: np.ndarray) -> np.ndarray:
    return np.sqrt(scipy.ndimage.gaussian_filter1d(variance.clip(min=1e-12), _SPREAD_YEARS, axis=-1))


def _scores(dates: np.ndarray, centre: np.ndarray, spread: np.ndarray, first_step: int) -> np.ndarray:
    departures = ((dates - centre) / spread)[..., first_step:]
    return scipy.signal.lfilter(np.ones(_RUNNING_YEARS) / _RUNNING_YEARS, 1, departures, axis=-1)


def _limit(reference: np.ndarray, first_step: int) -> float:
    scores = _empirical_null if len(reference) >= FEWEST_FOR_EMPIRICAL_NULL else _simulated_null
    greatest = np.sort(np.abs(scores(reference, first_step)).max(axis=-1).ravel())
    return float(greatest[int(np.ceil((1 - FALSE_RATE) * (len(greatest) + 1) - 1e-9)) - 1])


def _empirical_null(reference: np.ndarray, first_step: int) -> np.ndarray:
    """Each reference run, scored against all the others."""
    means, squares = (
        (power.sum(axis=0) - power) / (len(reference) - 1) for power in (reference, reference**2)
    )
    centres = means @ _smoother(reference.shape[-1]).T
    return _scores(reference, centres, _spread(squares - 2 * means * centres + centres**2), first_step)


def _simulated_null(reference: np.ndarray, first_step: int) -> np.ndarray:
    """The whole test on red noise, with as few reference runs and as much memory as these have."""
    random, (runs, years) = np.random.default_rng(0), reference.shape
    # Taking out a smoothed mean hides memory, so the memory used is one that would look like the real.
    candidates = random.uniform(-0.3, 0.95, 4 * _SIMULATED_RUNS)
    noise = random.standard_normal((len(candidates), runs + 1, years))
    for year in range(1, years):
        noise[..., year] = (
            candidates[:, None] * noise[..., year - 1]
            + np.sqrt(1 - candidates**2)[:, None] * noise[..., year]
        )
    nearest = np.argsort(np.abs(_memory(noise[:, 1:]) - _memory(reference)))[: _SIMULATED_RUNS // 2]
    return _scores(noise[nearest, :1], *_climate(noise[nearest, 1:]), first_step)


def _memory(reference: np.ndarray) -> np.ndarray:
    """The correlation of one year's departure with the next."""
    centre, spread = _climate(reference)
    departures = (reference - centre) / spread
    return (departures[..., 1:] * departures[..., :-1]).mean(axis=(-2, -1))
