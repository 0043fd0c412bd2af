"""Region outlines from GeoJSON."""

import json
import re
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np
import shapely

from climsignal.data.countries import country_outlines
from climsignal.runtime.errors import InputError
from climsignal.runtime.notices import notify
from climsignal.sphere.regions import wrapped

# Of these properties, the first with the most distinct values names the regions.
_NAME_PROPERTIES = ("acronym", "abbrev", "abbrevs", "name", "names", "region", "label", "title", "id")
_PLACE_PROPERTY = re.compile(r"adm|iso|sov|country|state|province|continent|fips|geoid|gid|hasc|nuts|\w*name")
# A side that changes longitude by more than this can only mean the short way, across the map's edge.
_SURELY_THE_SHORT_WAY = 270
_LEAST_BELT = 355


def read_outlines(path: str | Path) -> dict[str, shapely.Geometry]:
    """The polygons of a GeoJSON file by name, in its order, within longitudes -180 to 180.

    Features that share a name form one region. `countries` names the built-in countries.
    """
    if names_countries(path):
        return country_outlines()
    features = _features(Path(path))
    parts: dict[str, list[shapely.Geometry]] = {}
    for name, feature in zip(_names(features), features, strict=True):
        parts.setdefault(name, []).extend(_polygons(feature.get("geometry"), f"{path}, region {name}"))
    return {name: shapely.union_all(polygons) for name, polygons in parts.items()}


def names_countries(path: str | Path) -> bool:
    """Whether this is the word `countries`, alone or joined to a study's folder, and not a file."""
    place = Path(path)
    return place.name == "countries" and not (
        place.is_file() if place == Path("countries") else place.exists()
    )


def _features(path: Path) -> list[dict[str, Any]]:
    try:
        content = json.loads(path.read_bytes())
    except OSError as cause:
        raise InputError(f"Cannot read {path}: {cause.strerror}. Give a GeoJSON file of outlines.") from cause
    except (ValueError, RecursionError) as cause:
        raise InputError(
            f"{path} is not GeoJSON ({cause}). Save the outlines as GeoJSON; ogr2ogr converts a shapefile."
        ) from cause
    match content:
        case {"features": [*features]} if features and all(isinstance(item, dict) for item in features):
            return features
        case {"geometry": _}:
            return [content]
        case {"coordinates": _} | {"geometries": _}:
            return [{"geometry": content, "id": path.stem}]
    raise InputError(f"{path} holds no GeoJSON features. Give a FeatureCollection of polygons.")


def _names(features: list[dict[str, Any]]) -> list[str]:
    """By the property that tells most features apart. Namesakes in different countries or states differ."""
    described = [_properties(feature) for feature in features]
    keys = [key for key in _NAME_PROPERTIES if any(key in properties for properties in described)]
    best = max(
        [key for key in keys if key != "id"] or keys,
        key=lambda key: len({properties[key] for properties in described if key in properties}),
        default="",
    )
    names = [
        next((properties[key] for key in (best, *keys) if key in properties), f"region{number}")
        for number, properties in enumerate(described, start=1)
    ]
    for name in [name for name, count in Counter(names).items() if count > 1]:
        sharing = {index: described[index] for index, own in enumerate(names) if own == name}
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


def _polygons(geometry: Any, where: str) -> list[shapely.Geometry]:
    try:
        shape = shapely.force_2d(shapely.geometry.shape(geometry))
    except (shapely.errors.ShapelyError, AttributeError, LookupError, TypeError, ValueError) as cause:
        raise InputError(f"{where}: the geometry cannot be read ({cause}). Give it a polygon.") from cause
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
    """What a ring encloses, allowing for one drawn across the map's edge without being cut there."""
    lon, lat = shapely.get_coordinates(ring).T
    jumps = np.diff(lon)
    at_edge = np.isin(lon, (-180, 360)) | ((lon == 180) & (lon.min() < 0))
    as_drawn = at_edge[:-1] | at_edge[1:] | (np.abs(jumps) >= 360) | (np.abs(lat[:-1] + lat[1:]) == 180)
    crossing = (np.abs(jumps) > 180) & ~as_drawn
    # A box from -179.9 to 179.9 is a belt round the globe, not a sliver on the dateline.
    is_belt = len(lon) == 5 and _LEAST_BELT <= np.ptp(lon) <= 360
    if crossing.any() and not is_belt:
        turns = np.cumsum(np.where(crossing, -360 * np.sign(jumps), 0))
        if turns[-1] != 0 or (np.abs(jumps[crossing]) < _SURELY_THE_SHORT_WAY).any():
            side = crossing.argmax()
            raise InputError(
                f"{where}: the side from longitude {lon[side]:g} to {lon[side + 1]:g} could run either way "
                "round the globe. Add corners along it, or cut the outline at the dateline."
            )
        notify(f"{where}: sides that jump across the edge of the map were taken the short way round.")
        lon = lon + np.append(0, turns)
    pieces = shapely.get_parts(shapely.make_valid(shapely.Polygon(np.column_stack([lon, lat.clip(-90, 90)]))))
    inside = shapely.union_all(pieces[shapely.area(pieces) > 0])
    return inside if inside.is_empty else wrapped(inside)
