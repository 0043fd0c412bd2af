"""A forcing table as schedules. Each is read once, however many runs and climate models ask for it."""

import re
from collections.abc import Mapping, Sequence
from functools import cached_property

import numpy as np
import pandas as pd

from climsignal.data.forcing import scenario_key
from climsignal.data.forcing_series import history_before, monthly_forcing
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

# Columns that mean an injection, whether or not they name a latitude as they should.
_LIKE_INJECTION = re.compile(r"injection.*|(so2|inj|sai).*[\d°]_?[ns](_.*)?")
# An eruption is gone sooner. Depth that lasts through this many years of an injection is the injection's own.
_YEARS_OF_BOTH = 5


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
        self._schedules: dict[tuple[str, tuple[str, ...], str | None], Schedule] = {}

    @classmethod
    def of(cls, table: "ForcingTable | pd.DataFrame | None") -> "ForcingTable":
        return table if isinstance(table, ForcingTable) else cls(table)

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
        own = self._rows(scenario)
        for rows in (own, history_before(self.frame, own)):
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
        """Refuse an injection that would be ignored, or counted twice. `inputs` are read in any case."""
        rows, in_use = self._rows(scenario), self.aerosol_columns_in_use([scenario], LAST_YEAR)
        rates = [column for column in in_use if column in self._injections]
        for column in rows.columns.difference([*self._injections, *inputs]):
            # A total beside its parts, or the rate behind a given depth, is only a remark.
            is_remark = "aod" in in_use or (rates and not re.search(r"\d", column.replace("so2", "")))
            if _LIKE_INJECTION.fullmatch(column) and rows[column].fillna(0).any() and not is_remark:
                raise InputError(
                    f"{column} names no latitude as this emulator reads them. Write it as injection_30N, "
                    "injection_7.5S or injection_60N_13km, in Tg SO₂ a year, or leave the column out."
                )
        for column in (
            rows.filter(regex="^(altitude|height|season)").dropna(axis=1, how="all") if rates else ()
        ):
            raise InputError(
                f"The column {column} would be ignored. Give an altitude in the injection's heading, as in "
                "injection_60N_13km, and a season as rates by month."
            )
        if rates and "aod" in in_use:
            depths = rows[rows[rates].sum(axis=1) > 0].groupby("year")["aod"].mean()
            if (depths > CLEAN_STRATOSPHERE).sum() >= max(_YEARS_OF_BOTH, len(depths) / 2):
                raise InputError(
                    f"The table gives {scenario} both an injection and, in the same years, optical depth. "
                    "They add up, so the aerosol would count twice. Keep the injection columns or the aod "
                    "columns, not both."
                )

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
        own = self._zero_filled.iloc[np.sort([*places.get(member, ()), *places.get("", ())]).astype(int)]
        return own if member in places and own["scenario"].nunique() == scenarios else self._zero_filled

    def _read(self, scenario: str, columns: tuple[str, ...], member: str | None) -> Schedule:
        injections = self._injections if takes_injection(columns) else []
        own = columns[: len(columns) - source_count(columns)]
        for column, role in roles(own).items():
            if role in OTHER_AGENTS and column not in self.frame:
                rest = ",".join(c for c in own if c in self.frame and c not in DEPTH_COLUMNS) or "COLUMN"
                raise InputError(
                    f"The table has no column {column}, which is one of the emulator's inputs. Add it, or "
                    f"fit with --inputs {rest} to do without."
                )
        monthly = monthly_forcing(self._for_member(member), scenario, [*own, *injections], member)
        months, years = monthly["month"].values, monthly["year"].values
        start, stop = (1 - months[0]) % MONTHS, len(months) - months[-1] % MONTHS
        if stop <= start:
            raise InputError(f"The forcing table holds no whole year of {scenario}.")
        inputs, rates = np.split(monthly.values[None, start:stop].astype(float), [len(own)], axis=-1)
        if takes_injection(columns):
            shares = to_sources(injections, source_count(columns))
            inputs = np.concatenate([inputs, rates @ shares], axis=-1)
        return Schedule(scenario, columns, int(years[start]), inputs)


class WarmingLevel(ForcingTable):
    """One global mean temperature for every scenario and year."""

    def __init__(self, level: float) -> None:
        super().__init__(None)
        self.given, self._level = True, level

    def _read(self, scenario: str, columns: tuple[str, ...], member: str | None) -> Schedule:
        if columns != (GMT,) or not np.isfinite(self._level):
            raise InputError(
                "A warming level is a number in K, for an emulator that was fitted with --driver gmt."
            )
        return Schedule(scenario, columns, 1, np.broadcast_to(self._level, (1, MONTHS * LAST_YEAR, 1)), True)
