"""Which columns of the table, and which variable of the runs, drive an emulator."""

from typing import Any

import xarray as xr

from climsignal.data.forcing import AEROSOL_COLUMNS, KEY_COLUMNS
from climsignal.data.tables import column_key
from climsignal.data.variables import canonical_name
from climsignal.emulator.drivers.aerosol import STRATOSPHERIC, WHOLE_COLUMN
from climsignal.emulator.drivers.depth import DEPTH_COLUMNS
from climsignal.emulator.drivers.injection import injection_latitude
from climsignal.emulator.drivers.predictors import GMT, known_inputs
from climsignal.emulator.drivers.table import ForcingTable, table_name
from climsignal.emulator.settings import EmulatorSettings
from climsignal.runtime.errors import InputError
from climsignal.runtime.notices import notify

DEPTH_VARIABLES = (STRATOSPHERIC, WHOLE_COLUMN, "aod")
"""Variables of the runs that are emulated only if they are asked for."""


def choose_inputs(settings: EmulatorSettings, ensemble: xr.Dataset, table: ForcingTable) -> dict[str, Any]:
    """The driver's settings in full. Aerosol that the runs or the table hold is never ignored."""
    scenarios = [table_name(settings.scenario_map, name) for name in ensemble["scenario"].values]
    tabled, inputs = (
        table.aerosol_columns_in_use(scenarios),
        list(dict.fromkeys(map(column_key, settings.inputs))),
    )
    if settings.driver == GMT:
        if set(inputs) - {GMT} or settings.aerosol or tabled:
            raise InputError(
                "--driver gmt takes the global mean temperature alone. For "
                "other inputs, or for runs with aerosol injection, use --driver forcing."
            )
        return {"inputs": (GMT,)}
    if settings.base:
        raise InputError("--base says what gmt is measured from. Add --driver gmt, or leave it out.")
    injections = [column for column in tabled if column not in DEPTH_COLUMNS]
    aerosol = settings.aerosol and canonical_name(settings.aerosol)
    # A bare `aod` may be the whole column's, so it serves only where the table says which runs inject.
    found = [name for name in (STRATOSPHERIC, "aod")[: 1 + bool(injections)] if name in ensemble]
    if aerosol is None and found and settings.takes_aerosol:
        aerosol = found[0]
        notify(f"Aerosol depth is read from {aerosol} in the runs.")
    if settings.driver == "time":
        return {
            "aerosol": aerosol,
            "inputs": tuple(dict.fromkeys([*inputs, *tabled, *AEROSOL_COLUMNS * bool(aerosol)])),
        }
    if added := [
        column for column in tabled if column not in inputs and not (aerosol and column in DEPTH_COLUMNS)
    ]:
        notify(f"The forcing table gives these runs aerosol, so the inputs include {', '.join(added)}.")
    inputs = inputs or _known(table, scenarios)
    others = [
        column for column in inputs if column not in DEPTH_COLUMNS and injection_latitude(column) is None
    ]
    has_aerosol = bool(aerosol or tabled or len(others) < len(inputs))
    return {"aerosol": aerosol, "inputs": (*others, *DEPTH_COLUMNS * has_aerosol)}


def _known(table: ForcingTable, scenarios: list[str]) -> list[str]:
    if not table.given:
        raise InputError(
            "The emulator needs a table of the runs' forcing. Give --forcing, or use --driver gmt."
        )
    columns = [column for column in table.frame.columns if column not in KEY_COLUMNS]
    if not (known := known_inputs(table.filled(columns, scenarios))):
        remedy = "add --driver gmt" if GMT in columns else "name those that drive the runs with --inputs"
        raise InputError(
            "The table has no column of greenhouse forcing with a known name, such as erf_total_wm2 or "
            f"co2_ppm. It has {', '.join(columns)}: {remedy}."
        )
    notify(f"The emulator is driven by {', '.join(known)}. Choose other columns with --inputs.")
    return known
