"""One synthetic model's variables, with internal variability and as they are expected to be."""

from collections.abc import Callable, Sequence

import numpy as np

from climsignal.synthetic.cryosphere import SEA_ICE, SNOW_M, THAW_M, Ramp
from climsignal.synthetic.energy import aerosol_depth
from climsignal.synthetic.geography import Geography
from climsignal.synthetic.models import SyntheticModel
from climsignal.synthetic.rain import Rain
from climsignal.synthetic.variability import Variability, VariabilityPatterns

SURFACE_VARIABLES = ("tas", "pr", "TSA", "ICEFRAC", "SNOWHLND", "ALTMAX")
AEROSOL_VARIABLE = "AODVISstdn"
_REGIONAL_BIAS_K = 0.8
_SOIL_SHARE_OF_VARIABILITY = 0.2

Fields = dict[str, np.ndarray]


class Climate:
    """`warming` is (member, 12, cell) in K, and `forcing` is (member, 12, input), throughout."""

    def __init__(self, geography: Geography, patterns: VariabilityPatterns, model: SyntheticModel) -> None:
        self._geography, self._patterns, self._rain = geography, patterns, Rain(geography, model)
        regional = model.quirks(40, "bias") @ geography.smooth_modes(40)
        bias = model.bias + _REGIONAL_BIAS_K * (regional - regional @ geography.weights)
        self._air = (geography.temperature + bias).astype(np.float32)
        self._soil = self._air.mean(0)
        self._land, self._sea = geography.land.astype(np.float32), geography.sea.astype(np.float32)
        self._land_only = np.where(geography.land > 0, 0, np.nan).astype(np.float32)
        self._pattern = np.ones(len(geography.cells), np.float32)
        if model.pattern_error:
            self._pattern[model.pattern_error.box.contains(geography.cells)] = model.pattern_error.factor

    def draw(
        self, variables: Sequence[str], warming: np.ndarray, forcing: np.ndarray, variability: Variability
    ) -> Fields:
        """One year of each member of `variability`, which moves on by that year."""
        modes = variability.advance()
        noise = self._patterns.temperature(modes, variability)
        fields = self._fields(variables, warming, forcing, noise, lambda ramp, kelvin, _: ramp.value(kelvin))
        if "pr" in fields:
            fields["pr"] = fields["pr"] * self._rain.factor(self._patterns.wetness(modes, variability))
        return fields

    def expect(self, variables: Sequence[str], warming: np.ndarray, forcing: np.ndarray) -> Fields:
        """The exact mean of `draw` over all members."""

        def mean(ramp: Ramp, kelvin: np.ndarray, share: float) -> np.ndarray:
            return ramp.mean(kelvin, share * self._patterns.deviation).astype(np.float32)

        return self._fields(variables, warming, forcing, np.zeros_like(warming), mean)

    def _fields(
        self,
        variables: Sequence[str],
        warming: np.ndarray,
        forcing: np.ndarray,
        noise: np.ndarray,
        respond: Callable[[Ramp, np.ndarray, float], np.ndarray],
    ) -> Fields:
        """`respond` takes a ramp, its temperature, and the share of the variability that reaches it."""
        warming = warming * self._pattern
        air = self._air + warming + noise

        def thaw() -> np.ndarray:
            soil = self._soil + warming + _SOIL_SHARE_OF_VARIABILITY * noise
            return sum((respond(ramp, soil, _SOIL_SHARE_OF_VARIABILITY) for ramp in THAW_M), self._land_only)

        recipes = {
            "tas": lambda: air,
            "pr": lambda: self._rain.mean(warming, forcing[..., :1]),
            # The land in a coastal cell warms more than the cell as a whole.
            "TSA": lambda: air + (0.2 * self._sea * warming + self._land_only),
            "ICEFRAC": lambda: self._sea * respond(SEA_ICE, air, 1.0),
            "SNOWHLND": lambda: self._land * respond(SNOW_M, air, 1.0),
            "ALTMAX": thaw,
            AEROSOL_VARIABLE: lambda: aerosol_depth(self._geography, forcing) + np.zeros_like(air),
        }
        return {name: recipes[name]() for name in variables}
