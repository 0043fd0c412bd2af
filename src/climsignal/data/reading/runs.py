"""Which run each part of a file belongs to, from its coordinates, its attributes and its name."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from climsignal.data.assumptions import assumed
from climsignal.data.families import is_model_name
from climsignal.data.forcing import PARENTS
from climsignal.data.reading.stores import Store, attribute, texts
from climsignal.data.variables import VARIABLES, canonical_name

# Variables that only CESM and its offspring, such as E3SM and NorESM, call by these names.
CESM_VARIABLES = {
    *("TREFHT", "TREFHTMX", "TREFHTMN", "TS", "TSA", "PRECT", "PRECC", "PRECL", "PSL", "ICEFRAC"),
    *("SNOWHLND", "ALTMAX", "AODVIS", "AODVISstdn", "FSNT", "FLNT", "QREFHT", "aice"),
}

# Dimensions and coordinates that tell runs apart, by what they say.
RUN_LABELS = {
    "model": ("model", "source_id", "model_id", "gcm", "models", "source", "dataset", "product"),
    "scenario": ("scenario", "experiment_id", "experiment", "ssp", "scen", "scenarios", "exp", "rcp"),
    "member": (
        *("member", "member_id", "variant_label", "ensemble_member", "realization", "ensemble", "ens"),
        *("realisation", "number", "run", "members", "ens_member", "mem", "simulation", "sim"),
    ),
}
RUN_DIMS = {name for names in RUN_LABELS.values() for name in names}

_FUTURE = r"(?:esm-)?(?:ssp\d{3}|rcp\d\d)(?:-[a-z][\w-]*)?"
_SCENARIO = re.compile(
    r"(?:hist(?:orical)?[-+])?((?:esm-)?(?:ssp-?\d-?\d\.?\d|rcp-?\d\.?\d)(?:-[a-z][\w-]*)?)"
    r"|(historical\w*|hist|hist-[a-z]+|esm-hist|(?:esm-)?picontrol|abrupt-?[\w.]+|1pctco2|amip"
    r"|g[1-7](?:sulfur|solar)|arise-sai[\w.-]*|control|feedback)",
    re.I,
)
_VARIANT = re.compile(r"(?:s\d{4}-)?r\d+i\d+p\d+(?:f\d+)?")
_NUMBERED_MEMBER = re.compile(r"\d{3}|(?:member|mem|ens|r)-?\d+", re.I)
_CMIP_NAME = re.compile(
    rf"[a-zA-Z0-9]+_(?:\w*mon|\w*day|\w*yr|\d+hr\w*|ann|\w?fx)_([^_]+)_([^_]+)_({_VARIANT.pattern})(?:_|$)"
)
# CORDEX-CMIP6 puts the institution before the regional model.
_CORDEX_NAME = re.compile(
    rf"[^_]+_[A-Z]{{3,4}}-\d+i?_(?P<driver>[^_]+)_(?P<scenario>[^_]+)_(?P<member>{_VARIANT.pattern})"
    r"_(?:[^_]+_)?(?P<model>[^_]+)_(?P<version>[vx]\d[^_]*)_(?:mon|day|sem|fx|\d+hr)(?:_|$)"
)
# Words of a file name that tell of its dates, frequency, grid or archive, and not of its run.
_NOT_THE_RUN = re.compile(
    r"\d{4,}s?(?:-\d+)*|\d+x\d+|g[nr]\d?|g025|[a-z]{0,3}(?:mon|day)|monthly|daily|ann|annual|yr|mean|cmip\d|v\d{8}",
    re.I,
)
_CESM_NAME = re.compile(r"(.+?)\.(?:cam\d?|clm2|cice|pop|mosart|rtm|eam|elm)\.h\w*\.")
_CESM_CASE = re.compile(
    r"[a-z]\.e(\d)\w*\.(\w+)\.(\w+)\.(?:release-cesm[\d.]+\.)?(?:(.+)\.)?(\d{3}(?:\.\D.*)?)"
)
# The scenario that a CESM component set implies, for cases that name no experiment of their own.
_COMPONENT_SETS = {
    r"HIST|20TR": "historical",
    r"SSP(\d{3})": r"ssp\1",
    r"RCP(\d\d)": r"rcp\1",
    r"1850": "piControl",
}
Position = dict[str, int]


class RunId(NamedTuple):
    model: str = ""
    scenario: str = ""
    member: str = ""

    def __str__(self) -> str:
        return "_".join(filter(None, self)) or "the run"

    @property
    def history(self) -> "RunId | None":
        """The historical run that this one continues, if it follows a future scenario."""
        if not re.fullmatch(_FUTURE, self.scenario):
            return None
        return self._replace(scenario="esm-hist" if self.scenario.startswith("esm-") else "historical")


def cesm_case(attributes: Mapping[str, Any], path: Path) -> str:
    """The name of the CESM case that wrote the file, or the empty text."""
    if named := _CESM_NAME.match(path.name):
        return named[1]
    if "experiment_id" in attributes:
        return ""
    return str(attributes.get("case", attributes.get("case_id", ""))).strip()


def is_run_file(attributes: Mapping[str, Any]) -> bool:
    """Whether `--per-run` wrote the file, whose attributes then say all that is known of its run."""
    return "simulation" in attributes and "written by climsignal" in str(attributes.get("history", ""))


def identify(
    attributes: Mapping[str, Any], path: Path, variables: Collection[str] | None, model: str = ""
) -> RunId:
    """As much as the file says of its run.

    A name of no standard form is searched for words other than the file's `variables`, unless that is None.
    `model` is known already where the file has it as a coordinate.
    """
    if is_run_file(attributes):
        return _from_attributes(attributes)
    if case := cesm_case(attributes, path):
        return _from_case(case)
    if cmip := _CMIP_NAME.match(path.stem):
        return RunId(cmip[1], plain_scenario(cmip[2]), cmip[3])
    if cordex := _CORDEX_NAME.match(path.stem):
        return RunId(
            f"{cordex['driver']}_{cordex['model']}", plain_scenario(cordex["scenario"]), cordex["member"]
        )
    stated = _from_attributes(attributes)
    named = RunId() if variables is None else _from_name(name_words(path.stem, variables), model)
    # Joining a scenario to its history keeps the attributes of the first file.
    joined = stated.scenario == "historical" and named.history is not None
    return RunId(
        stated.model or named.model,
        named.scenario if joined else stated.scenario or named.scenario,
        stated.member or named.member,
    )


def as_assumed(run: RunId, path: Path) -> RunId:
    """What the user says of a file's model, scenario or member comes before all that it says itself."""
    return run._replace(**{key: value for key, value in assumed(path).items() if key in RunId._fields})


def parent_run(run: RunId, attributes: Mapping[str, Any]) -> RunId | None:
    """The scenario or historical run from which `run` branches, where its file or CMIP6 names one."""
    stated = plain_scenario(str(attributes.get("parent_experiment_id", "")).strip())
    continues = stated in ("historical", "esm-hist") or re.fullmatch(_FUTURE, stated)
    scenario = PARENTS.get(run.scenario.lower(), stated if continues else "")
    if not scenario or scenario == run.scenario or run.scenario.startswith(("hist", "dcpp")):
        return None
    member = str(attributes.get("parent_variant_label", attributes.get("parent_experiment_rip", ""))).strip()
    return RunId(run.model, scenario, member if _VARIANT.fullmatch(member) else run.member)


def qualifier(attributes: Mapping[str, Any], path: Path, variables: Collection[str]) -> str:
    """A regional model's version or a bias adjustment; or else the words of the name before the model's."""
    keys = ("version_realization", "rcm_version_id", "bc_method_id", "bias_adjustment")
    stated = [text for key in keys if (text := str(attributes.get(key, "")).strip())]
    if cordex := _CORDEX_NAME.match(path.stem):
        return cordex["version"]
    if (
        stated
        or _CMIP_NAME.match(path.stem)
        or cesm_case(attributes, path)
        or _from_attributes(attributes).model
    ):
        return "_".join(stated)
    words = name_words(path.stem, variables)
    model = _from_name(words, "").model
    return "_".join(words[: words.index(model)]) if model else ""


def in_group(run: RunId, group: str, variables: Collection[str], tells_runs_apart: bool) -> RunId:
    """`run`, as the path of its group or its key in a dictionary refines it: `/CESM2/ssp585/r1i1p1f1`."""
    words = [word for word in name_words(group, variables) if plain_scenario(word) not in run]
    scenarios = [word for word in words if _SCENARIO.fullmatch(word)]
    members = [word for word in words if _VARIANT.fullmatch(word) or _NUMBERED_MEMBER.fullmatch(word)]
    others = [word for word in words if word not in scenarios + members]
    if scenarios:
        run = run._replace(scenario=plain_scenario(scenarios[-1]))
    if members:
        run = run._replace(member=members[-1])
    if others and not run.scenario and tells_runs_apart:
        # A scenario's own name may hold underscores, so the last part of the path is taken whole.
        last = next(part for part in reversed(group.split("/")) if others[-1] in part)
        run, others = run._replace(scenario=last), [word for word in others if word not in last]
    return run._replace(model="_".join(others)) if others and run.scenario and not run.model else run


def plain_scenario(name: str) -> str:
    """`SSP2-4.5` and `historical+ssp245` are `ssp245`. Names of no standard scenario pass unchanged."""
    match = _SCENARIO.fullmatch(name)
    if match and match[1]:
        future = re.sub(
            r"(ssp|rcp)[-\d.]*\d", lambda m: re.sub(r"[-.]", "", m[0].lower()), match[1], flags=re.I
        )
        return future if re.fullmatch(_FUTURE, future) else name
    return "historical" if name.lower() in ("hist", "historical") else name


def name_words(name: str, variables: Collection[str]) -> list[str]:
    """The words of a file's name that may tell its run from another."""
    held = {name.lower() for name in variables}
    words = re.split(r"[_ /]|(?<!\d)\.|\.(?!\d(?!\d))", name)
    return [
        word
        for word in words
        if word
        and word.lower() not in held
        and canonical_name(word) not in VARIABLES
        and not _NOT_THE_RUN.fullmatch(word)
    ]


def in_folder(run: RunId, folder: str, variables: Collection[str]) -> RunId:
    """`run`, with the labels that it lacks from the path of its folder, which is read as a group's is."""
    folder = re.sub(r"-(?=(ssp|rcp)-?\d|hist|r\d+(i|/|$)|\d{3}(/|$))", "_", folder, flags=re.I)
    names_model = any(map(is_model_name, name_words(folder, variables)))
    found = in_group(
        run._replace(scenario=run.scenario or "?") if names_model else run, folder, variables, True
    )
    return RunId(found.model, run.scenario or found.scenario.strip("?"), run.member or found.member)


def _from_attributes(attributes: Mapping[str, Any]) -> RunId:
    def first(*names: str) -> str:
        return next(filter(None, (str(attributes.get(name, "")).strip() for name in names)), "")

    member = first("variant_label", "member_id", "member", "ensemble_member")
    member = member or first("driving_variant_label", "driving_model_ensemble_member")
    if not member and first("realization_index"):
        kinds = ("realization", "initialization", "physics", "forcing")
        member = "r{}i{}p{}f{}".format(*(first(f"{kind}_index") or "1" for kind in kinds))
    if not member and first("realization"):
        indices = (first(name) or "1" for name in ("realization", "initialization_method", "physics_version"))
        member = "r{}i{}p{}".format(*indices)
    if re.fullmatch(r"s\d{4}", start := first("sub_experiment_id")) and not member.startswith(start):
        member = f"{start}-{member}"
    described = first("experiment")
    scenario = first("experiment_id", "scenario", "driving_experiment_id", "driving_experiment_name") or (
        described if _SCENARIO.fullmatch(described) else ""
    )
    model = "_".join(
        filter(
            None, (first("driving_source_id", "driving_model_id"), first("source_id", "model_id", "model"))
        )
    )
    return RunId(model, plain_scenario(scenario), member)


def _from_name(words: list[str], model: str) -> RunId:
    scenarios = [word for word in words if _SCENARIO.fullmatch(word)]
    members = [word for word in words if _VARIANT.fullmatch(word)]
    others = [word for word in words if word not in scenarios + members]
    if not members and (scenarios or len(others) > 2):
        members = [
            word
            for word in others
            if _NUMBERED_MEMBER.fullmatch(word) and (scenarios or not word.isdecimal() or word < "1")
        ]
        others = [word for word in others if word not in members]
    if not scenarios and not members:
        led_by_model = len(words) == 2 and words[0].lower() == model.lower()
        return RunId(scenario=words[1] if led_by_model else "")
    mark = words.index((scenarios or members)[0])
    before = [word for word in others if words.index(word) < mark]
    if not scenarios and len(before) > 1:
        scenarios = [before.pop()]
    futures = [name for name in scenarios if plain_scenario(name) != "historical"] or scenarios
    return RunId(
        (before[-1:] or others or [""])[0],
        plain_scenario(futures[-1]) if futures else "",
        "".join(members[:1]),
    )


def _from_case(case: str) -> RunId:
    match = _CESM_CASE.fullmatch(case)
    if not match:
        numbered = re.fullmatch(r"(.+)[._](\d{3})", case)
        return RunId("", *numbered.groups()) if numbered else RunId("", case, "")
    version, components, _, experiment, member = match.groups(default="")
    model = f"CESM{version}" + ("-WACCM" if re.match(r"[BF]W|.*WCCM", components) else "")
    if experiment.startswith("LE2-"):
        experiment, member = "", f"{experiment}.{member}"
    if cmip := re.fullmatch(r"CMIP6-(.+?)(?:-WACCM)?", experiment):
        experiment = plain_scenario(cmip[1])
    implied = (
        found.expand(name) for key, name in _COMPONENT_SETS.items() if (found := re.search(key, components))
    )
    return RunId(model, experiment or next(implied, components), member)


@dataclass(frozen=True, eq=False)
class RunLabels:
    store: Store

    @cached_property
    def dims(self) -> set[str]:
        """Those with a usual name, and any other on which such a label, or CF's `realization`, lies."""
        found = {str(dim) for dim in self.store.dataset.sizes if str(dim).lower() in RUN_DIMS}
        for name in self._roles:
            variable = self.store.dataset.variables[name]
            if variable.ndim == 1 and (variable.dims == (name,) or variable.dims[0] not in self._axes):
                found.add(str(variable.dims[0]))
        return found

    @cached_property
    def _axes(self) -> set[str]:
        """Dimensions that have numbers or dates of their own, as time and latitude do."""
        variables = self.store.dataset.variables
        spatial = {
            dim for name in ("lat", "latitude", "time") if name in variables for dim in variables[name].dims
        }
        numbered = {name for name, item in variables.items() if item.dims == (name,) and item.attrs}
        return set(map(str, spatial | numbered | {"time", "year", "month", "region"}))

    @cached_property
    def _roles(self) -> dict[str, str]:
        """The variables that label runs, in order of trust, and which label each gives."""
        variables = {str(name).lower(): str(name) for name in self.store.dataset.variables}
        roles = {
            variables[name]: role for role, names in RUN_LABELS.items() for name in names if name in variables
        }
        for name, variable in self.store.dataset.variables.items():
            if attribute(variable, "standard_name") == "realization":
                roles.setdefault(str(name), "member")
        return roles

    @cached_property
    def _texts(self) -> dict[str, tuple[tuple[str, ...], np.ndarray]]:
        return {
            str(name): (tuple(map(str, variable.dims)), np.reshape(texts(variable), variable.shape))
            for name, variable in self.store.dataset.variables.items()
            if (name in self._roles or name == "calendar") and set(variable.dims) <= self.dims
            # ERA5 has a `number` of 0 in every file.
            if variable.ndim or variable.dtype.kind not in "iuf" or name != "number"
        }

    def text(self, name: str, position: Position) -> str | None:
        """What a label says of the run at `position`. A dimension without labels counts from 1."""
        dims, values = self._texts.get(name, ((name,), None))
        if not set(dims) <= set(position):
            return None
        return str(position[name] + 1 if values is None else values[tuple(position[dim] for dim in dims)])

    def _role(self, role: str, position: Position) -> str | None:
        names = [name for name, given in self._roles.items() if given == role]
        names += [dim for dim in position if dim.lower() in RUN_LABELS[role] and dim not in self._roles]
        found = {name: text for name in names if (text := self.text(name, position)) is not None}
        # Two dimensions may share a role, as `member` and `realisation` do in MESMER's results.
        apart = [text for name, text in found.items() if name in position]
        return "_".join(apart) if len(apart) > 1 else next(iter(found.values()), None)

    def run(self, position: Position) -> RunId:
        model, scenario, member = (self._role(role, position) for role in RUN_LABELS)
        stated = self._stated(scenario is None, model or "")
        if member is not None and member == self.text("simulation", position):
            for known in filter(None, (model, scenario)):
                member = member.removeprefix(known).lstrip("_")
        run = RunId(
            stated.model if model is None else model,
            stated.scenario if scenario is None else plain_scenario(scenario),
            stated.member if member is None else member,
        )
        return as_assumed(run, self.store.path)

    def _stated(self, search_name: bool, model: str) -> RunId:
        store, names = self.store, list(map(str, self.store.dataset.variables))
        run = identify(store.dataset.attrs, store.path, names if search_name else None, model)
        return in_group(run, store.group, names, store.has_siblings) if store.group else run
