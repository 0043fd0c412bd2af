"""Countries without a file: each one's share of each quarter-degree cell.

The 177 countries and territories have the names and de facto borders of Natural Earth at 1:110 million.
"""

import difflib
import json
import re
from functools import cache
from pathlib import Path

import contourpy
import numpy as np
import pycountry
import shapely
import xarray as xr
from anyascii import anyascii
from scipy import sparse
from scipy.optimize import brentq

from climsignal.runtime.errors import InputError
from climsignal.sphere.cells import Cells, regular_grid
from climsignal.sphere.overlap import is_rectilinear, shares_along_axes
from climsignal.sphere.regions import outline_area, region_weights

RESOURCE = Path(__file__).with_name("countries.npz")
_STEP = 0.25
_ROWS, _COLUMNS = 720, 1440
_LEVELS = 63
# Names in common use that are neither the source's nor ISO 3166's, by ISO code.
_COMMON_NAMES = {
    "ARE": "UAE, Emirates",
    "ATF": "French Southern and Antarctic Lands, Kerguelen",
    "BIH": "Bosnia",
    "CAF": "CAR",
    "CIV": "Ivory Coast",
    "COD": "DRC, DR Congo, Democratic Republic of the Congo, Congo-Kinshasa, Zaire",
    "COG": "Congo-Brazzaville, Congo Republic",
    "CYN": "Northern Cyprus, North Cyprus",
    "FLK": "Falkland Islands, Falklands, Malvinas",
    "GBR": "UK, Britain, Great Britain",
    "KOR": "Republic of Korea",
    "KOS": "XK, XKX",
    "LAO": "Lao PDR",
    "MMR": "Burma",
    "NLD": "Holland",
    "PRK": "DPRK",
    "PSE": "State of Palestine",
    "TLS": "East Timor",
    "USA": "America",
}


def fit_countries(geojson: str | Path, out: str | Path = RESOURCE) -> None:
    """Write the shares from Natural Earth's outlines, which have `name`, `iso_a3` and `adm0_a3`."""
    features = json.loads(Path(geojson).read_bytes())["features"]
    described, fine = [feature["properties"] for feature in features], _fine_cells()
    outlines = [shapely.make_valid(shapely.geometry.shape(feature["geometry"])) for feature in features]
    levels = sparse.vstack(
        [sparse.csr_array([np.rint(_LEVELS * region_weights(fine, each) / fine.area)]) for each in outlines]
    ).tocsr()
    contours = [_true_contour(levels[[number]] / _LEVELS, fine.area) for number in range(len(outlines))]
    np.savez_compressed(
        out,
        names=[each["name"] for each in described],
        codes=[each["iso_a3"] if each["iso_a3"].isalpha() else each["adm0_a3"] for each in described],
        levels=levels.data.astype(np.uint8),
        cell_steps=np.diff(levels.indices, prepend=0).astype(np.int32),
        starts=levels.indptr.astype(np.int32),
        contours=np.round(contours, 4),
    )


def _true_contour(shares: sparse.csr_array, area: np.ndarray) -> float:
    """The share whose contour encloses the country's area: near a half, and less for small islands."""
    return brentq(
        lambda level: outline_area(_traced(shares, level)) - (shares @ area)[0], 0.2, 0.6, xtol=1e-4
    )


def country_codes() -> dict[str, str]:
    """Each country's three-letter ISO code by its name, in the order that every function here uses."""
    return dict(zip(_stored()["names"].tolist(), _stored()["codes"].tolist(), strict=True))


def country_shares(grid: Cells | xr.Dataset | xr.DataArray) -> xr.DataArray:
    """The share of each cell that lies in each country, (country, lat, lon), with each country's `code`.

    `grid` is any latitude-longitude grid with an `area`. Times that area, the shares weight a mean.
    """
    cells = grid if isinstance(grid, Cells) else Cells.of(grid)
    if not is_rectilinear(cells):
        raise InputError("Countries' shares need a latitude-longitude grid. Use `prepare --grid` first.")
    rows, columns = shares_along_axes(_fine_cells(), cells)
    shares = _fine_shares() @ sparse.kron(rows.T, columns.T, format="csr")
    codes = country_codes()
    labelled = cells.unstack(shares.toarray(), ["country"], {"units": "1"})
    return labelled.assign_coords(country=list(codes), code=("country", list(codes.values())))


def country_map() -> xr.DataArray:
    """The country at each quarter-degree cell, (lat, lon), numbered as in `country_codes`; -1 at sea."""
    shares = _fine_shares().tocoo()
    rising = np.argsort(shares.data)
    numbers = np.full(_ROWS * _COLUMNS, -1, np.int16)
    numbers[shares.col[rising]] = shares.row[rising]
    numbers[shares.sum(axis=0) < 0.5] = -1
    return _fine_cells().unstack(numbers).drop_vars("area")


def country_at(lat: float, lon: float) -> str | None:
    """The country with most of the quarter-degree cell at a point, or None in the open sea."""
    row, column = int(np.clip((lat + 90) // _STEP, 0, _ROWS - 1)), int(lon // _STEP) % _COLUMNS
    shares = _fine_shares()[:, [row * _COLUMNS + column]].toarray()
    return list(country_codes())[shares.argmax()] if shares.any() else None


def country_outlines() -> dict[str, shapely.Geometry]:
    """Each country's outline by name, within longitudes -180 to 180, traced from the shares."""
    return dict(_traced_outlines())


def find_country(name: str) -> str:
    """The name under which a country is kept, from a name in common use or an ISO code, in any case."""
    names, unresolved = _names_by_key()
    if (key := _key(name)) in names:
        return names[key]
    if key in unresolved:
        raise InputError(
            f"{unresolved[key]} is not among the {len(country_codes())} countries and territories that are "
            "built in, which leave out the smallest. Give a box around it, or a file of outlines."
        )
    close = difflib.get_close_matches(key, [each for each in names if len(each) > 3], cutoff=0.75)
    close += [each for each in names if len(key) > 3 and key in each]
    advice = " or ".join(list(dict.fromkeys(f'"{names[each]}"' for each in close))[:3])
    remedy = f"Did you mean {advice}?" if advice else "Give its English name or its ISO code."
    raise InputError(f'No country is called "{name}". {remedy}')


def _key(name: str) -> str:
    words = re.findall("[a-z0-9]+", anyascii(name).lower())
    return "".join(word for word in words if word not in ("the", "and") or len(words) == 1)


@cache
def _names_by_key() -> tuple[dict[str, str], dict[str, str]]:
    """The names of the countries that are kept, and of ISO 3166's others."""
    kept = {code: name for name, code in country_codes().items()}
    names, unresolved = {}, {}
    for country in pycountry.countries:
        for field in ("alpha_2", "name", "official_name", "common_name", "alpha_3"):
            if text := dict(country).get(field):
                if country.alpha_3 in kept:
                    names[_key(text)] = kept[country.alpha_3]
                else:
                    unresolved[_key(text)] = country.name
    for code, name in kept.items():
        common = _COMMON_NAMES[code].split(", ") if code in _COMMON_NAMES else []
        names |= {_key(text): name for text in (code, name, *common)}
    return names, unresolved


@cache
def _stored() -> dict[str, np.ndarray]:
    with np.load(RESOURCE) as stored:
        return dict(stored)


def _fine_cells() -> Cells:
    return Cells(regular_grid(_ROWS, _COLUMNS))


@cache
def _fine_shares() -> sparse.csr_array:
    stored = _stored()
    entries = stored["levels"] / _LEVELS, stored["cell_steps"].cumsum(), stored["starts"]
    return sparse.csr_array(entries, (len(stored["names"]), _ROWS * _COLUMNS))


@cache
def _traced_outlines() -> dict[str, shapely.Geometry]:
    shares, contours = _fine_shares(), _stored()["contours"]
    return {name: _traced(shares[[index]], contours[index]) for index, name in enumerate(country_codes())}


def _traced(shares: sparse.csr_array, level: float) -> shapely.Geometry:
    row, column = np.divmod(shares.indices, _COLUMNS)
    column = (column + _COLUMNS // 2) % _COLUMNS
    # A margin of empty cells closes the contour.
    south, west = row.min() - 1, column.min() - 1
    field = np.zeros((row.max() - south + 2, column.max() - west + 2))
    field[row - south, column - west] = shares.data
    lat = -90 + _STEP * (south + 0.5 + np.arange(field.shape[0]))
    lon = -180 + _STEP * (west + 0.5 + np.arange(field.shape[1]))
    filled = contourpy.contour_generator(lon, lat, field, fill_type="OuterOffset").filled(level, 2)
    rings = [np.split(corners, starts[1:-1]) for corners, starts in zip(*filled, strict=True)]
    outline = shapely.MultiPolygon([(outside, holes) for outside, *holes in rings])
    return shapely.simplify(outline, _STEP / 16) & shapely.box(-180, -90, 180, 90)
