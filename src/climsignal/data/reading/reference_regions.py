"""Where the IPCC AR6 reference regions lie."""

AR6_REGIONS: dict[str, tuple[float, float, float]] = {}
