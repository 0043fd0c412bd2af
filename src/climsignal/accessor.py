"""`.climsignal` on xarray objects."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import xarray as xr

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


@xr.register_dataarray_accessor("climsignal")
@xr.register_dataset_accessor("climsignal")
class Accessor:
    """Figures of any ensemble or result, as `data.climsignal`. A reopened `results.nc` has it too."""

    def __init__(self, data: xr.Dataset | xr.DataArray) -> None:
        self._data = data

    @property
    def figures(self) -> dict[str, str]:
        """The name of each figure that `plot` can draw, with its caption."""
        from climsignal.report.plotting import report_of

        return {name: caption for name, (_, caption) in report_of(self._data).pictures.items()}

    def plot(
        self,
        figure: str | None = None,
        *,
        ax: "Axes | Sequence[Axes] | None" = None,
        panel: str | None = None,
        labels: Mapping[str, str] | None = None,
        regions: str | Path | Mapping[str, Any] | None = None,
        width: float | None = None,
    ) -> "Figure":
        """Draw one figure, and return it. Save it with its `savefig`, as PDF, SVG or PNG.

        Parameters
        ----------
        figure
            One of `figures`. By default, the first.
        ax
            Your own axes, or several. They take the figure's panels in order, as far as they go.
        panel
            The letter of one panel to draw alone, or of the first to draw on `ax`.
        labels
            Your own words for names or for any text, as in `{"tas": "Temperature"}`.
        regions
            A GeoJSON file, a shapefile, `"countries"` or outlines by name, to fill maps of regions.
        width
            In inches. By default 7.09 (180 mm), or 3.5 (89 mm) for a single `panel`.
        """
        from climsignal.report.plotting import plot

        return plot(self._data, figure, ax, panel, labels or {}, regions, width)
