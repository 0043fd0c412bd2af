"""Region outlines from GeoJSON or a shapefile."""

import io
import json
import re
import struct
import warnings
import zipfile
import zlib
from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import Any

import antimeridian
import numpy as np
import shapely

from climsignal.data.countries import country_outlines
from climsignal.runtime.errors import InputError
from climsignal.runtime.notices import notify
from climsignal.sphere.regions import wrapped

# Of the first group of properties that a file has, the first with the most distinct values names the regions.
_NAME_PROPERTIES = (
    ("acronym", "abbrevs", "name", "abbrev", "names", "region", "label", "title"),
    ("admin", r"name_en", r"\w*name\w*", "country", "nom", "nombre"),
    ("id",),
)
_PLACE_PROPERTY = re.compile(r"adm|iso|sov|country|state|province|continent|fips|geoid|gid|hasc|nuts|\w*name")
_STYLE_PROPERTY = re.compile(r"stroke|fill|marker|colou?r|desc|note|comment")
# A side that changes longitude by more than this can only mean the short way, across the map's edge.
_SURELY_THE_SHORT_WAY = 270
_LEAST_BELT = 355
_DAMAGED = (zipfile.BadZipFile, zlib.error, struct.error, ValueError, LookupError, EOFError, Warning)
_SHAPEFILE_PARTS = ("shp", "shx", "dbf", "prj", "cpg")


def read_outlines(path: str | Path) -> dict[str, shapely.Geometry]:
    """Read regions by name, in the file's order, as polygons within longitudes -180 to 180.

    Parameters
    ----------
    path
        A GeoJSON file; a shapefile, as its `.shp` or as a `.zip`, in any projection that it declares; or
        `"countries"` for the built-in countries. They are named by the property that best tells them apart,
        such as `acronym`, `name` or `admin`, or else by `id`. Features of one name form one region unless
        their country differs. Sides are straight in longitude and latitude.
        One that jumps across the dateline goes the short way, and a ring round a pole encloses it.
    """
    if names_countries(path):
        return country_outlines()
    is_shapefile = Path(path).suffix.lower() in (".zip", *(f".{part}" for part in _SHAPEFILE_PARTS))
    try:
        features, crs = (_read_shapefile if is_shapefile else _read_geojson)(Path(path))
    except OSError as cause:
        raise InputError(
            f"Cannot read {path}: {cause.strerror}. Give a GeoJSON file, a shapefile, or the word countries."
        ) from cause
    to_degrees = _transformer(crs, path) if crs else None
    parts: dict[str, list[shapely.Geometry]] = {}
    for name, feature in zip(_names(features), features, strict=True):
        polygons = _polygons(feature.get("geometry"), to_degrees, f"{path}, region {name}")
        parts.setdefault(name, []).extend(polygons)
    return {name: shapely.union_all(polygons) for name, polygons in parts.items()}


def names_countries(path: str | Path) -> bool:
    """Whether this is the word `countries`, alone or joined to a study's folder, and not a file."""
    if (place := Path(path)).name != "countries":
        return False
    # `fetch countries` makes a folder of that name, which holds the same countries.
    return not (place.is_file() or (place != Path("countries") and any(place.glob("*.shp"))))


def _read_geojson(path: Path) -> tuple[list[dict[str, Any]], str]:
    """The features, and the coordinate system if an older file names one."""
    try:
        content = json.loads(path.read_bytes())
    except (ValueError, RecursionError) as cause:
        raise InputError(
            f"{path} is not GeoJSON ({cause}). Save the outlines as GeoJSON or as a shapefile."
        ) from cause
    crs = ""
    with suppress(LookupError, TypeError):
        crs = str(content["crs"]["properties"]["name"])
    match content:
        case {"features": [*features]} if features and all(isinstance(item, dict) for item in features):
            return features, crs
        case {"geometry": _}:
            return [content], crs
        case {"coordinates": _} | {"geometries": _}:
            return [{"geometry": content, "id": path.stem}], crs
    raise InputError(f"{path} holds no GeoJSON features. Give a FeatureCollection of polygons.")


def _read_shapefile(path: Path) -> tuple[list[dict[str, Any]], str]:
    import shapefile

    try:
        parts = _shapefile_parts(path)
        crs = parts.pop("prj", b"").decode("latin-1")
        # pyshp gets bytes, since it would download a path that looks like an address.
        files: dict[str, Any] = {part: io.BytesIO(content) for part, content in parts.items()}
        with (
            warnings.catch_warnings(action="error", category=shapefile.PossiblyCorruptFileHeader),
            shapefile.Reader(**files, encodingErrors="replace") as reader,
        ):
            features: list[Any] = [record.__geo_interface__ for record in reader.iterShapeRecords()]
    except InputError:
        raise
    except (shapefile.ShapefileException, shapefile.GeoJSON_Error, *_DAMAGED) as cause:
        raise InputError(f"{path} is not a whole shapefile ({cause}). Copy or download it again.") from cause
    if not features:
        raise InputError(f"{path} holds no shapes. Give a shapefile of polygons.")
    return features, crs


def _shapefile_parts(path: Path) -> dict[str, bytes]:
    folder: Any = path.parent
    if path.suffix.lower() == ".zip":
        archive = zipfile.ZipFile(io.BytesIO(path.read_bytes()))
        layers = [
            name for name in archive.namelist() if name.lower().endswith(".shp") and "__MACOSX" not in name
        ]
        if len(layers) != 1:
            raise InputError(
                f"{path} holds {len(layers)} shapefiles. Unpack it, and give the .shp that you mean."
            )
        folder, stem = zipfile.Path(archive, layers[0]).parent, Path(layers[0]).stem
    else:
        stem = path.stem
    files = {
        file.name.removeprefix(f"{stem}.").lower(): file for file in folder.iterdir() if file.stem == stem
    }
    if missing := [part for part in ("shp", "dbf") if part not in files]:
        raise InputError(
            f"{path} needs {stem}.{missing[0]}, which is not there. Keep a shapefile's files together."
        )
    return {part: files[part].read_bytes() for part in _SHAPEFILE_PARTS if part in files}


def _transformer(crs: str, path: str | Path) -> Any:
    """What brings corners to degrees of longitude and latitude. None if they already are."""
    import pyproj

    try:
        given = pyproj.CRS.from_user_input(crs)
        if given.is_geographic and not given.is_derived and not getattr(given.prime_meridian, "longitude", 0):
            return None
        return pyproj.Transformer.from_crs(given, "EPSG:4326", always_xy=True)
    except pyproj.exceptions.ProjError as cause:
        raise InputError(
            f"{path} declares a coordinate system that is not known. Save it in WGS 84 (EPSG:4326)."
        ) from cause


def _names(features: list[dict[str, Any]]) -> list[str]:
    """By the property that tells most features apart. Namesakes in different countries or states differ."""
    described = [_properties(feature) for feature in features]
    keys = list(dict.fromkeys(key for properties in described for key in properties))
    groups = [
        [key for pattern in patterns for key in keys if re.fullmatch(pattern, key)]
        for patterns in _NAME_PROPERTIES
    ]
    texts = {key: {properties[key] for properties in described if key in properties} for key in keys}
    # Before numbers serve, any property does whose words tell all features apart.
    words = [key for key in keys if sum(text[0].isalpha() for text in texts[key]) == len(features) > 1]
    groups.insert(-1, [key for key in words if not _STYLE_PROPERTY.match(key)])
    keys = [key for group in groups for key in group]
    best = max(next(filter(None, groups), []), key=lambda key: len(texts[key]), default="")
    names = [
        next((properties[key] for key in (best, *keys) if key in properties), f"region{number}")
        for number, properties in enumerate(described, start=1)
    ]
    for name in [name for name, count in Counter(names).items() if count > 1]:
        sharing = {index: described[index] for index, other in enumerate(names) if other == name}
        codes = {
            key: [properties.get(key, "") for properties in sharing.values()]
            for key in described[min(sharing)]
            if _PLACE_PROPERTY.match(key)
        }
        telling = max(codes.values(), key=lambda texts: len(set(texts)), default=[])
        if len(set(telling)) > 1:
            for index, code in zip(sharing, telling, strict=True):
                names[index] = f"{name} ({code})"
        else:
            notify(f"The outlines called {name} form one region.")
    return names


def _properties(feature: dict[str, Any]) -> dict[str, str]:
    given = feature.get("properties")
    properties = {"id": feature.get("id"), **(given if isinstance(given, dict) else {})}
    texts = {key.lower(): str(value).strip() for key, value in properties.items() if value is not None}
    return {key: text for key, text in texts.items() if text}


def _polygons(geometry: Any, to_degrees: Any, where: str) -> list[shapely.Geometry]:
    try:
        shape = shapely.force_2d(shapely.geometry.shape(geometry))
    except (shapely.errors.ShapelyError, AttributeError, LookupError, TypeError, ValueError) as cause:
        raise InputError(f"{where}: the geometry cannot be read ({cause}). Give it a polygon.") from cause
    if to_degrees and 0 < shape.length < np.inf:
        # Sides are straight on the projection, and so need corners between their ends.
        smooth = shapely.segmentize(shape, shape.length / 1000)
        shape = shapely.transform(smooth, lambda xy: np.column_stack(to_degrees.transform(*xy.T)))
    if not (np.abs(shapely.get_coordinates(shape)) <= (540, 90 + 1e-6)).all():
        raise InputError(
            f"{where}: the corners are not degrees of longitude and latitude, in that order. "
            "Save the file in WGS 84 (EPSG:4326)."
        )
    parts = shapely.get_parts(shapely.get_parts(shape))
    polygons = [
        _filled(part, where) for part in parts if isinstance(part, shapely.Polygon) and not part.is_empty
    ]
    if not any(polygon.area > 0 for polygon in polygons):
        raise InputError(f"{where}: this {shape.geom_type} has no area. Give it a polygon, or remove it.")
    return polygons


def _filled(polygon: shapely.Polygon, where: str) -> shapely.Geometry:
    outside, *holes = (_ring_inside(ring, where) for ring in (polygon.exterior, *polygon.interiors))
    return outside - shapely.union_all(holes) if holes else outside


def _ring_inside(ring: shapely.LinearRing, where: str) -> shapely.Geometry:
    """What a ring encloses, allowing for one drawn across the map's edge or round a pole without a cut."""
    corners = shapely.get_coordinates(ring).clip([-np.inf, -90], [np.inf, 90])
    if not _crosses_edge(corners, where):
        return _valid(shapely.Polygon(corners))
    notify(f"{where}: sides that jump across the edge of the map were taken the short way round.")
    sides = []
    # Files wind their rings either way, so the smaller of a ring's two sides is meant.
    for winding in (corners, corners[::-1]):
        with suppress(ValueError, AssertionError):
            cut = antimeridian.fix_polygon(shapely.Polygon(winding), fix_winding=False, great_circle=False)
            sides.append(_valid(cut))
    if not sides or (inside := min(sides, key=shapely.area)).area > 180 * 180:
        raise InputError(f"{where}: the outline cannot be cut at the dateline. See that no sides cross.")
    return inside


def _crosses_edge(corners: np.ndarray, where: str) -> bool:
    """Whether a side that spans over half the map means the short way round."""
    lon, lat = corners.T
    jumps = np.where(np.abs(lat[:-1] + lat[1:]) == 180, 0, np.abs(np.diff(lon)))
    at_edge = np.isin(lon, (-180, 360)) | ((lon == 180) & (lon.min() < 0))
    from_edge, is_box = at_edge[:-1] | at_edge[1:], len(lon) == 5 and len(set(lon)) == 2
    # A box from -179.9 to 179.9 is a belt round the globe, not a sliver on the dateline.
    if is_box and np.ptp(lon) >= _LEAST_BELT:
        return False
    # A ring that was cut at the edge may have a long side from there, or one that spans the whole map.
    could_be_cut = (jumps >= 360) | (from_edge & (jumps < _SURELY_THE_SHORT_WAY))
    if not (jumps > 180).any() or (could_be_cut[jumps > 180].all() and shapely.Polygon(corners).is_valid):
        return False
    for side in np.flatnonzero((jumps > 180) & ((jumps < _SURELY_THE_SHORT_WAY) | (from_edge & is_box)))[:1]:
        raise InputError(
            f"{where}: the side from longitude {lon[side]:g} to {lon[side + 1]:g} could run either way "
            "round the globe. Add corners along it, or cut the outline at the dateline."
        )
    return True


def _valid(polygon: shapely.Geometry) -> shapely.Geometry:
    pieces = shapely.get_parts(shapely.make_valid(polygon))
    inside = shapely.union_all(pieces[shapely.area(pieces) > 0])
    return inside if inside.is_empty else wrapped(inside)
