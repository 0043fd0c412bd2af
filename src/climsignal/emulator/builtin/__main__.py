"""Rebuild every built-in from the data: `python -m climsignal.emulator.builtin DATA`."""

import sys
from pathlib import Path

from climsignal.data.countries import fit_countries
from climsignal.emulator.builtin import coefficients, emulators, world

data = Path(sys.argv[1])
fit_countries(data / "static/countries.geojson")
for build in (
    coefficients.write_aerosol_stage,
    coefficients.write_cmip6_prior,
    coefficients.write_zonal_prior,
    coefficients.write_standard_scenarios,
    emulators.write_cmip6,
    emulators.write_sai,
    world.write_world,
):
    build(data)
