"""A forcing table as schedules. Each is read once, however many runs and climate models ask for it."""

import re
from collections.abc import Mapping, Sequence
from difflib import SequenceMatcher
from functools import cached_property

import numpy as np
import pandas as pd

from climsignal.data.forcing import (
    KEY_COLUMNS,
    TableLike,
    as_forcing,
    as_warming,
    scenario_key,
    warming_level,
)
from climsignal.data.forcing_columns import is_like_aerosol, name_and_units, target_units
from climsignal.data.forcing_series import history_before, monthly_forcing, rows_that_lead_to, stands_alone
from climsignal.emulator.drivers.depth import CLEAN_STRATOSPHERE, DEPTH_COLUMNS
from climsignal.emulator.drivers.injection import (
    INJECTION_COLUMNS,
    injection_latitude,
    source_count,
    takes_injection,
    to_sources,
)
from climsignal.emulator.drivers.predictors import GMT, OTHER_AGENTS, roles
from climsignal.emulator.drivers.schedule import Schedule
from climsignal.emulator.years import LAST_YEAR, MONTHS
from climsignal.runtime.errors import InputError
from climsignal.runtime.notices import notify

# An eruption is gone sooner. Depth that lasts through this many years of an injection is the injection's own.
_YEARS_OF_BOTH = 5
HOTTEST_START = 10.0
"""In K. A warming level above this, or a table that starts above it, holds absolute temperatures."""
WELL_MIXED = ("total", "anthropogenic", "co2")
"""The roles of forcing that greenhouse gases dominate, and that therefore cannot fall fast."""
_PLACE = re.compile(
    r"(?<![a-z\d])(\d+(\.\d+)?°?_?(deg_?)?([ns]|north|south)|[ns]\d\d?|eq|tropic\w*)(?![a-z\d])"
)
# The words of a heading that can mean all injections together, as one that names a place cannot.
_TOTAL_WORDS = re.compile(
    r"tot(al)?|sum|all|global|combined|annual|inj(ections?|ected)?|rates?|mass|amount|sai|so2|sul(ph|f)ur"
    r"|dioxide|tg(so2)?|mt|per|year|yr"
)


def table_name(scenario_map: Mapping[str, str], scenario: str) -> str:
    """What the table calls a scenario of the runs."""
    names = {scenario_key(given): name for given, name in scenario_map.items()}
    return names.get(scenario_key(scenario), str(scenario))


class ForcingTable:
    """`frame` is None where the user gave no table."""

    def __init__(self, frame: pd.DataFrame | None) -> None:
        self.given = frame is not None
        self.frame = pd.DataFrame({"scenario": [], "year": []}) if frame is None else frame
        self._keys = self.frame["scenario"].map({s: scenario_key(s) for s in self.frame["scenario"].unique()})
        self._injections = [name for name in self.frame if injection_latitude(name) is not None]
        self.aerosol_columns = [name for name in DEPTH_COLUMNS if name in self.frame] + self._injections
        self._checked: set[str] = set()
        self._schedules: dict[tuple[str, tuple[str, ...], str | None], Schedule] = {}

    @classmethod
    def of(cls, table: "ForcingTable | pd.DataFrame | None") -> "ForcingTable":
        return table if isinstance(table, ForcingTable) else cls(table)

    @classmethod
    def read(
        cls, given: TableLike | float | None, scenario: str | None = None, is_warming: bool = False
    ) -> "ForcingTable":
        """From what a user gave. `is_warming` says that it was given as warming, and not as forcing."""
        if given is None:
            return cls(None)
        is_level = (
            warming_level(given) is not None if isinstance(given, str) else isinstance(given, int | float)
        )
        if is_warming or is_level:
            warming = as_warming(given, scenario)
            return WarmingLevel(warming) if isinstance(warming, float) else cls(warming)
        return cls(as_forcing(given, scenario))

    def schedule(self, scenario: str, columns: Sequence[str], member: str | None) -> Schedule:
        """Whole years of the table. An aerosol column is zero in each scenario that does not use it."""
        if not self.given:
            needed = [column for column in columns if column not in (*DEPTH_COLUMNS, *INJECTION_COLUMNS)] or [
                "aod"
            ]
            kind = "a --warming level, or a table" if GMT in columns else "a forcing table"
            raise InputError(f"This emulator needs {kind} with {', '.join(needed)}.")
        key = scenario, tuple(columns), member if "member" in self.frame else None
        if key not in self._schedules:
            self._schedules[key] = self._read(*key)
        return self._schedules[key]

    def members(self, scenario: str) -> list[str | None]:
        """Those that have rows of their own, or else None."""
        if "member" not in self.frame:
            return [None]
        scenario_rows = self._rows(scenario)
        for rows in (scenario_rows, history_before(self.frame, scenario_rows)):
            if named := [member for member in rows["member"].dropna().unique() if member]:
                return named
        return [None]

    def filled(self, columns: Sequence[str], scenarios: Sequence[str]) -> list[str]:
        """The `columns` that have some value in each of these scenarios that the table holds."""
        parts = [rows for scenario in set(scenarios) if len(rows := self._rows(scenario))]
        return [column for column in columns if all(rows[column].notna().any() for rows in parts)]

    def aerosol_columns_in_use(self, scenarios: Sequence[str], since: int = 0) -> list[str]:
        """Those that are not all zero or empty in these scenarios, or in their history `since`."""
        if not self.aerosol_columns:
            return []
        parts = [self._rows(scenario) for scenario in set(scenarios)]
        parts += [history_before(self.frame, rows).query(f"year >= {since}") for rows in parts]
        return [
            column for column in self.aerosol_columns if any(rows[column].fillna(0).any() for rows in parts)
        ]

    def check_injections(self, scenario: str, inputs: Sequence[str]) -> None:
        """Refuse a column that would be ignored, or aerosol counted twice. `inputs` are read in any case."""
        rows, in_use = self._rows(scenario), self.aerosol_columns_in_use([scenario], LAST_YEAR)
        rates = [column for column in in_use if column in self._injections]
        self._check_unread(rows, [*KEY_COLUMNS, *self.aerosol_columns, *inputs], rates)
        if rates and "aod" in in_use:
            depths = rows[rows[rates].sum(axis=1) > 0].groupby("year")["aod"].mean()
            if (depths > CLEAN_STRATOSPHERE).sum() >= max(_YEARS_OF_BOTH, len(depths) / 2):
                raise InputError(
                    f"The table gives {scenario} both an injection and, in the same years, optical depth. "
                    "They add up, so the aerosol would count twice. Keep the injection columns or the aod "
                    "columns, not both."
                )

    def _check_unread(self, rows: pd.DataFrame, read: Sequence[str], rates: list[str]) -> None:
        unread = rows[rows.columns.difference([*read, *(name_and_units(name)[0] for name in read)])].fillna(0)
        unread = unread.loc[:, unread.any()].drop(columns=[GMT, *roles(list(rows))], errors="ignore")
        for column, values in unread.items():
            is_suspect = is_like_aerosol(str(column)) or (self._injections and _PLACE.search(str(column)))
            if is_suspect and not _repeats_aerosol(values, rows, rates):
                raise InputError(
                    f"{column} names no latitude as this emulator reads them. Write an injection as "
                    "injection_30N, injection_0N or injection_60N_13km, in Tg SO₂ a year, and optical depth "
                    f"as {', '.join(DEPTH_COLUMNS[:3])}; or leave the column out."
                )
        if unknown := [name for name in unread if not target_units(name) and not is_like_aerosol(name)]:
            notify(f"The emulator does not use these columns of the table: {', '.join(unknown)}.")

    def annual(self, scenario: str, column: str) -> pd.DataFrame:
        """(year, member) means of a column, after the historical rows that the scenario continues."""
        members = self.members(scenario)
        schedules = [self.schedule(scenario, [column], member) for member in members]
        years = [range(each.first_year, each.last_year + 1) for each in schedules]
        means = [each.inputs.reshape(-1, MONTHS).mean(1) for each in schedules]
        return pd.concat(list(map(pd.Series, means, years)), axis=1, keys=members).sort_index()

    def less(self, column: str, zeros: Mapping[str, pd.Series]) -> "ForcingTable":
        """A table in which each of these scenarios has had a value for each member taken from `column`.

        They take their historical rows with them, which other scenarios may need as they are.
        """
        parts = [self.frame[~self._keys.isin(map(scenario_key, zeros)).to_numpy()]]
        for scenario, by_member in zeros.items():
            rows = self._rows(scenario)
            rows = pd.concat([history_before(self.frame, rows), rows]).assign(scenario=scenario)
            if "member" in rows and (named := rows["member"].fillna("") != "").any():
                shared = [rows[~named].assign(member=member) for member in by_member.index if not named.all()]
                rows = pd.concat([rows[named], *shared])
                rows = rows.drop_duplicates([key for key in KEY_COLUMNS if key in rows], ignore_index=True)
                parts.append(rows.assign(**{column: rows[column] - rows["member"].map(by_member)}))
            else:
                parts.append(rows.assign(**{column: rows[column] - by_member.iloc[0]}))
        frame = pd.concat(parts, ignore_index=True)
        frame.attrs = {"source": self.frame.attrs.get("source", "The warming table")}
        return ForcingTable(frame)

    def states_aerosol(self, scenario: str) -> bool:
        """Whether the table gives this scenario any aerosol depth or injection, be it zero."""
        return bool(self._rows(scenario)[self.aerosol_columns].notna().any(axis=None))

    def _rows(self, scenario: str) -> pd.DataFrame:
        return self.frame[self._keys.to_numpy() == scenario_key(scenario)]

    @cached_property
    def _zero_filled(self) -> pd.DataFrame:
        # Scenario by scenario, so that a control and an injection remember the same historical eruptions.
        aerosols = self.frame.reindex(columns=[*DEPTH_COLUMNS, *self._injections])
        used = aerosols.fillna(0).ne(0).groupby(self._keys.to_numpy()).transform("any")
        return self.frame.assign(**aerosols.where(used, 0.0))

    @cached_property
    def _member_places(self) -> tuple[dict, int]:
        """Each member's row numbers, and the number of scenarios."""
        return self.frame.groupby(self.frame["member"].fillna("")).indices, self.frame["scenario"].nunique()

    def _for_member(self, member: str | None) -> pd.DataFrame:
        """Without other members' rows where they cannot matter, lest a large ensemble take quadratic time."""
        if not member:
            return self._zero_filled
        places, scenarios = self._member_places
        rows = self._zero_filled.iloc[np.sort([*places.get(member, ()), *places.get("", ())]).astype(int)]
        return rows if member in places and rows["scenario"].nunique() == scenarios else self._zero_filled

    def _check_rows(self, scenario: str) -> None:
        """Refuse a scenario that has rows under another name, or that starts again from zero."""
        if (key := scenario_key(scenario)) in self._checked or stands_alone(scenario):
            return
        rows = self._rows(scenario)
        past = history_before(self.frame, rows)
        for name, stranded in rows_that_lead_to(self.frame, rows).groupby("scenario", sort=False):
            other, injects = scenario_key(str(name)), stranded[self.aerosol_columns].fillna(0).any(axis=None)
            if name not in set(past["scenario"]) and (injects or _is_typo(key, other)):
                raise InputError(
                    f"The rows of {name} end where those of {scenario} begin, after "
                    f"{stranded['year'].max()}, and would be left out. If they are its first years, call "
                    f"them {scenario}. If not, give {scenario} rows of its own for those years."
                )
        if self.aerosol_columns and not self.states_aerosol(scenario):
            # With a row for each variable, a slip in one row's name parts the aerosol from the rest.
            filled = self.frame.notna().groupby(self.frame["scenario"]).any()
            alone = filled[self.aerosol_columns].any(axis=1) & (rows.notna().any() & ~filled).any(axis=1)
            for name in (name for name in filled.index[alone] if _is_typo(key, scenario_key(name))):
                raise InputError(
                    f"{scenario} has no aerosol, and {name} has aerosol but lacks other inputs. If they are "
                    f"one scenario, give them one name. If not, give {scenario} an aerosol of 0."
                )
        if len(past):
            before, after = (
                past[past["year"] > past["year"].max() - 3],
                rows[rows["year"] == rows["year"].min()],
            )
            for column, role in ({GMT: GMT} | roles(list(rows))).items():
                if column in rows and role in (GMT, *WELL_MIXED):
                    _check_join(scenario, column, before[column].median(), after[column].median())
        self._checked.add(key)

    def _read(self, scenario: str, columns: tuple[str, ...], member: str | None) -> Schedule:
        injections = self._injections if takes_injection(columns) else []
        tabled = columns[: len(columns) - source_count(columns)]
        for column, role in roles(tabled).items():
            if role in OTHER_AGENTS and column not in self.frame:
                rest = ",".join(c for c in tabled if c in self.frame and c not in DEPTH_COLUMNS) or "COLUMN"
                raise InputError(
                    f"The table has no column {column}, which is one of the emulator's inputs. Add it, or "
                    f"fit with --inputs {rest} to do without."
                )
        monthly = monthly_forcing(self._for_member(member), scenario, [*tabled, *injections], member)
        months, years = monthly["month"].values, monthly["year"].values
        start, stop = (1 - months[0]) % MONTHS, len(months) - months[-1] % MONTHS
        if stop <= start:
            raise InputError(f"The forcing table holds no whole year of {scenario}.")
        is_aerosol = np.isin([*tabled, *injections], self.aerosol_columns)
        if monthly.values[:start, is_aerosol].any():
            raise InputError(
                f"The aerosol of {scenario} starts within {years[0]}, and only whole years are read. Add "
                "rows from January of that year, with 0 where there is none."
            )
        self._check_rows(scenario)
        inputs, rates = np.split(monthly.values[None, start:stop].astype(float), [len(tabled)], axis=-1)
        if takes_injection(columns):
            shares = to_sources(injections, source_count(columns))
            inputs = np.concatenate([inputs, rates @ shares], axis=-1)
        return Schedule(scenario, columns, int(years[start]), inputs)


def _is_typo(name: str, other: str) -> bool:
    """`ssp245-sia` is one of `ssp245-sai`, and `ssp245` is not."""
    short, long = sorted([name, other], key=len)
    is_branch = long.startswith(short) and len(long) > len(short) + 1
    return SequenceMatcher(None, name, other).ratio() > 0.75 and not is_branch


def _repeats_aerosol(values: pd.Series, rows: pd.DataFrame, rates: list[str]) -> bool:
    """Whether a column only says again what is read: a sum of the injections, or a depth's rate."""
    if rates:
        words = re.findall(r"[a-z\d]+", str(values.name).replace("yr-1", "yr"))
        is_total = np.allclose(values, rows[rates].sum(axis=1), rtol=0.01, atol=0.05)
        return bool({"cum", "cumulative"} & set(words)) or (
            is_total and all(map(_TOTAL_WORDS.fullmatch, words))
        )
    return "aod" in rows and (rows["aod"][values != 0] > 0).mean() > 0.5


def _check_join(scenario: str, column: str, before: float, after: float) -> None:
    if abs(after) < before / 2 and before - after > 0.5:
        raise InputError(
            f"{column} falls from {before:.3g} in the historical rows to {after:.3g} as {scenario} starts, "
            "so the two have different baselines. Measure both from the same years."
        )


class WarmingLevel(ForcingTable):
    """One global mean temperature for every scenario and year."""

    def __init__(self, level: float) -> None:
        if level > HOTTEST_START:
            raise InputError(
                f"A level of {level:g} K is read as warming above the base period, and looks like a "
                "temperature. Subtract the base period's mean."
            )
        super().__init__(pd.DataFrame({"scenario": [], "year": [], GMT: []}))
        self._level = level

    def _read(self, scenario: str, columns: tuple[str, ...], member: str | None) -> Schedule:
        if GMT not in columns or not np.isfinite(self._level):
            raise InputError(
                "A warming level is a number in K, for builtin:world or an emulator fitted with --driver gmt."
            )
        values = np.where(np.equal(columns, GMT), self._level, 0.0)
        return Schedule(
            scenario, columns, 1, np.broadcast_to(values, (1, MONTHS * LAST_YEAR, len(values))), True
        )
