"""Warming as assessed: the observed, for runs that begin after 1850–1900, and the projected."""

PREINDUSTRIAL = (1850, 1900)
ASSESSED_WARMING = {
    PREINDUSTRIAL: (0.0, ""),
    (1995, 2014): (0.85, "IPCC AR6"),
    (2011, 2020): (1.09, "IPCC AR6"),
    (2015, 2024): (1.24, "Forster et al. 2025"),
}
"""K above 1850–1900, and the source. Use the first period that the runs cover."""
ASSESSED_PROJECTIONS = {
    (2081, 2100): {
        "ssp119": (1.1, 1.4, 1.8),
        "ssp126": (1.4, 1.8, 2.3),
        "ssp245": (2.1, 2.7, 3.4),
        "ssp370": (2.8, 3.6, 4.6),
        "ssp585": (3.3, 4.4, 5.7),
    },
    (2041, 2060): {
        "ssp119": (1.3, 1.6, 1.9),
        "ssp126": (1.4, 1.7, 2.2),
        "ssp245": (1.6, 2.0, 2.4),
        "ssp370": (1.8, 2.1, 2.6),
        "ssp585": (1.9, 2.4, 2.9),
    },
}
"""K above 1850–1900 at 5, 50 and 95 %: IPCC AR6's assessed warming since 1995–2014, plus that period's."""
