"""Public data, downloaded whole or not at all into a folder that is also the cache."""

from climsignal.data.fetching.selection import Selection
from climsignal.data.fetching.sources import SOURCES, Plan, fetch, plan_fetch

__all__ = ["SOURCES", "Plan", "Selection", "fetch", "plan_fetch"]
