import numpy as np
import xarray as xr

from climsignal.report.comparison import _layer_chart, _model_bars


def test_no_baseline_strikes_through_a_bars_label():
    errors = xr.DataArray([0.83, 2.0, 0.9, 0.85], dims="predictor")
    coords = {
        "predictor": ["linear", "gcnn", "persistence", "noise_floor"],
        "model": ["linear", "gcnn"],
        "variable": ["pr"],
        "mode": ["one_step", "free"],
        "units": ("variable", ["mm/day"]),
    }
    crps = errors.expand_dims("variable")
    figure = _model_bars(xr.Dataset({"mae": crps.expand_dims(mode=2), "crps": crps}, coords))
    figure.draw_without_rendering()
    for ax in figure.axes:
        line = ax.lines[0].get_window_extent().x0
        assert [label.get_window_extent().x0 > line for label in ax.texts] == [True, True]


def test_variables_with_equal_ratios_do_not_hide_each_other():
    ratios = ("layer", "variable"), np.ones((2, 2))
    result = xr.Dataset(
        {"layer_relative_mae": ratios, "layer_relative_max_ae": ratios},
        {"layer": ["FiLMConv", "GCNConv"], "variable": ["tas", "pr"]},
    )
    tas, pr = (line.get_xydata()[:, 1] for line in _layer_chart(result).axes[0].lines[:2])
    assert (abs(tas - pr) > 0.3).all() and tas.round().tolist() == pr.round().tolist() == [0, 1]
