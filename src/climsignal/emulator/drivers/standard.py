"""The standard SSPs, which the built-in emulators run without a table, and borrow from to complete one."""

from difflib import get_close_matches
from functools import cache, lru_cache
from typing import NamedTuple

import pandas as pd

from climsignal.data.forcing import PARENTS, scenario_key
from climsignal.data.forcing_columns import FORCING, is_like_aerosol, target_units
from climsignal.data.forcing_series import stands_alone
from climsignal.emulator.drivers.history import SSPS_PART, History
from climsignal.emulator.drivers.predictors import GMT, roles
from climsignal.emulator.drivers.ssp_curves import YEARS, SspCurves
from climsignal.emulator.drivers.table import ForcingTable, WarmingLevel
from climsignal.runtime.errors import InputError

COLUMNS = ("erf_total_wm2", "erf_aerosol_wm2", "erf_volcanic_wm2", "erf_solar_wm2")
TOTAL = COLUMNS[0]
_USUAL = "ssp245"
# Headings this alike differ by a slip of the hand.
_ALIKE = 0.9


@cache
def standard_table() -> ForcingTable:
    curves = SspCurves.read()
    frames = [
        pd.DataFrame(agents, columns=COLUMNS).assign(**{TOTAL: agents.sum(1)}, scenario=scenario, year=YEARS)
        for scenario, agents in zip(curves.scenarios.tolist(), curves.forcing(), strict=True)
    ]
    past = frames[0].query(f"year < {SSPS_PART}").assign(scenario="historical")
    frame = pd.concat([*frames, past], ignore_index=True)
    frame.attrs["source"] = "This built-in emulator"
    return ForcingTable(frame)


class Completed(NamedTuple):
    table: ForcingTable
    notice: str = ""
    infers_aerosol: bool = False


@lru_cache(maxsize=8)
def completed(given: ForcingTable, scenario: str, inputs: tuple[str, ...]) -> Completed:
    """A user's table with all of `COLUMNS`, and a notice of those `inputs` that `scenario` had to borrow.

    They come from the standard scenario that its name starts with. Failing that, SSP2-4.5 serves for all but
    the total.
    """
    if not given.given:
        return Completed(standard_table())
    if isinstance(given, WarmingLevel) or (GMT in given.frame and TOTAL not in given.frame):
        raise InputError(
            "This built-in is driven by forcing, not by warming. Give --forcing or no table, "
            "use builtin:world, or fit an emulator with --driver gmt."
        )
    base, keys = _standard_name(scenario), given.frame["scenario"].map(scenario_key)
    named = {role: column for column, role in roles(list(given.frame.columns)).items()}
    renamed = {column: named[role] for column, role in roles(COLUMNS).items() if role in named}
    lacking, usual = [column for column in COLUMNS if column not in renamed], _standard_rows(given.frame)
    _check_not_given(given.frame, lacking)
    frame = given.frame.assign(
        **{c: given.frame[heading] for c, heading in renamed.items()}, **usual[lacking]
    )
    if TOTAL in lacking and "anthropogenic" in named:
        frame[TOTAL] = frame[named["anthropogenic"]] + frame[list(COLUMNS[2:])].sum(axis=1, skipna=False)
        lacking.remove(TOTAL)
    elif TOTAL in lacking:
        has_aerosol = renamed or any(map(is_like_aerosol, given.frame))
        if not base or named.keys() & {"co2", "concentration"} or not has_aerosol:
            raise InputError(
                f"A built-in emulator takes greenhouse forcing from {TOTAL}, which the table lacks. Add that "
                "column; or give only tropospheric aerosol or injection, and start the scenario's name "
                "with that of the standard one that it follows, as in ssp245-mine."
            )
        # The total moves with the agents that are given, so that the greenhouse part stays the standard one.
        frame[TOTAL] += (frame[list(COLUMNS[1:])] - usual[list(COLUMNS[1:])]).sum(axis=1, skipna=False)
        if "historical" not in set(keys) and scenario_key(scenario) in set(keys):
            start, standard = frame["year"][keys == scenario_key(scenario)].min(), standard_table().frame
            earlier = standard[(standard["scenario"] == base) & (standard["year"] < start)]
            frame = pd.concat([earlier.assign(scenario="historical"), frame], ignore_index=True)
    frame.attrs = given.frame.attrs
    borrowed = ", ".join(column for column in lacking if column in inputs)
    source = "zero" if stands_alone(scenario) else f"that of the standard {base or _USUAL}"
    guess = COLUMNS[1] in lacking and not (base or stands_alone(scenario))
    caveat = ", with a wider error" if guess else ""
    notice = f"The table lacks {borrowed}, so {scenario} takes {source}{caveat}."
    return Completed(ForcingTable(frame), borrowed and notice, guess)


def _check_not_given(frame: pd.DataFrame, lacking: list[str]) -> None:
    """Refuse to borrow forcing that the table seems to hold under another name."""
    known = roles(list(frame))
    for column in frame.columns.difference(list(known)):
        alike = get_close_matches(column, lacking, 1, _ALIKE) or [
            name for name in lacking if name.split("_")[1][:5] in column and "emis" not in column
        ]
        if TOTAL in lacking and "anthropogenic" not in known.values() and target_units(column) == FORCING:
            alike.append(TOTAL)
        if alike and not is_like_aerosol(column):
            raise InputError(
                f"{column} would be ignored, and the standard {alike[0]} used. Call it {alike[0]} if it is "
                "that, in W m⁻²; if not, add that column or remove this one."
            )


def _standard_name(scenario: str) -> str:
    """The standard scenario that this one is, branches from or is named after, if any."""
    keys = scenario_key(scenario), PARENTS.get(scenario_key(scenario), "")
    names = () if stands_alone(scenario) else standard_table().frame["scenario"].unique()
    return next((name for key in keys for name in names if key.startswith(scenario_key(name))), "")


def _standard_rows(frame: pd.DataFrame) -> pd.DataFrame:
    """`COLUMNS` for each row of `frame`. An idealised experiment has no aerosol, volcanoes or sun."""
    known, scenarios = standard_table().frame.set_index(["scenario", "year"]), frame["scenario"].unique()
    bases = {name: _standard_name(name) or _USUAL for name in scenarios}
    names = frame["scenario"].map(bases).replace("historical", _USUAL)
    years = frame["year"].clip(*known.index.levels[1][[0, -1]])
    rows = known.reindex(pd.MultiIndex.from_arrays([names, years])).set_axis(frame.index)
    return rows.mul(~frame["scenario"].isin(list(filter(stands_alone, scenarios))), axis=0)


@cache
def standard_history(columns: tuple[str, ...]) -> History:
    table = standard_table()
    # A scenario of another name is compared with the first, so that should be a middling one.
    names = dict.fromkeys([_USUAL, *table.frame["scenario"]])
    return History.fit([table.schedule(name, columns, None) for name in names], SSPS_PART)
