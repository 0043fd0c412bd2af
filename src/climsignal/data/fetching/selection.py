"""Which runs to take from a catalogue."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import pandas as pd

from climsignal.data.forcing import scenario_key
from climsignal.data.variables import canonical_name
from climsignal.runtime.errors import InputError
from climsignal.runtime.notices import notify

_MOST_NAMES_SHOWN = 60


@dataclass(frozen=True)
class Selection:
    """Which runs `fetch` takes.

    Parameters
    ----------
    variables
        Under any of their names. By default `tas`.
    scenarios
        In any spelling. By default the source's usual one, which comes with its historical run.
    models
        By default every model.
    members
        The most to take of each model. By default one.
    only
        `"land"` or `"sea"`, for the Atlas's means over one surface.
    """

    variables: Sequence[str] = ()
    scenarios: Sequence[str] = ()
    models: Sequence[str] = ()
    members: int | None = None
    only: str | None = None


def spelled_as_in(
    held: Iterable[str], asked: Sequence[str], kind: str, source: str, key: Callable[[str], str] = str.lower
) -> list[str]:
    """The source's own spelling of each name. One that it lacks is an error that lists those it has."""
    held = sorted(set(held))
    spellings = {key(name): name for name in held}
    for name in asked:
        if name not in held and len(alike := [other for other in held if key(other) == key(name)]) > 1:
            raise InputError(f"In {source}, the {kind} {name!r} could be {' or '.join(alike)}. Name one.")
        if name not in held and key(name) not in spellings:
            more = f" and {len(held) - _MOST_NAMES_SHOWN} more" if len(held) > _MOST_NAMES_SHOWN else ""
            raise InputError(
                f"{source} has no {kind} {name!r}. Choose from: {', '.join(held[:_MOST_NAMES_SHOWN])}{more}."
            )
    return list(dict.fromkeys(name if name in held else spellings[key(name)] for name in asked))


def in_number_order(names: Iterable[str]) -> list[str]:
    """`r2i1p1` before `r10i1p1`."""
    return sorted(names, key=lambda name: ([int(number) for number in re.findall(r"\d+", name)], name))


def choose_runs(
    catalogue: pd.DataFrame, selection: Selection, usual_scenario: str, source: str
) -> pd.DataFrame:
    """Rows of a catalogue with `model`, `scenario`, `member` and `variable`.

    Each model gives its first members that have every variable, in the scenario and, for an SSP or
    an RCP, in the historical run that it continues.
    """
    variables = spelled_as_in(
        catalogue["variable"],
        selection.variables or ["tas"],
        "monthly variable",
        source,
        lambda name: canonical_name(name).lower(),
    )
    scenarios = spelled_as_in(
        catalogue["scenario"], selection.scenarios or [usual_scenario], "scenario", source, scenario_key
    )
    rows = catalogue[catalogue["variable"].isin(variables)]
    models = spelled_as_in(catalogue["model"], selection.models, "model", source)
    if models:
        rows = rows[rows["model"].isin(models)]
    chosen = []
    for scenario in scenarios:
        needed = ["historical", scenario] if re.match(r"(ssp|rcp)\d", scenario) else [scenario]
        offered = rows[rows["scenario"].isin(needed)]
        counts = offered.groupby(["model", "member"]).size()
        whole = counts[counts == len(needed) * len(variables)].reset_index()
        wanted = f"{' and '.join(variables)} in {' and '.join(needed)}"
        if whole.empty:
            raise InputError(f"{source} has no run with {wanted}. Choose other models, or fewer variables.")
        expected = models or offered["model"][offered["scenario"] == scenario]
        if left_out := sorted(set(expected) - set(whole["model"])):
            notify(f"Left out {', '.join(left_out)}: {source} has no member with {wanted}.")
        for model, members in whole.groupby("model")["member"]:
            first = in_number_order(members)[: selection.members or 1]
            chosen.append(offered[(offered["model"] == model) & offered["member"].isin(first)])
    return pd.concat(chosen).drop_duplicates(["model", "scenario", "member", "variable"])
