import io
import subprocess
import sys
from functools import partial

import matplotlib as mpl
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from matplotlib.colors import to_hex, to_rgb
from scipy.spatial.distance import pdist

from replaykit.plots import (
    add_figure_legend,
    assign_method_colors,
    compute_geometric_means,
    format_axis_name,
    mean_curves,
    panels,
    plot_bars,
    plot_boxes,
    plot_curves,
    plot_intervals,
    plot_profiles,
)
from replaykit.plots.colors import PALETTE
from replaykit.plots.style import use_paper_style

PLOTS = {
    "curves": partial(plot_curves, ylabel="y"),
    "profiles": plot_profiles,
    "intervals": partial(plot_intervals, xlabel="x"),
    "boxes": partial(plot_boxes, x="method", y="estimate"),
    "bars": partial(plot_bars, x="method", xlabel="x", ylabel="y"),
}
parametrize_plots = pytest.mark.parametrize("plot", PLOTS.values(), ids=PLOTS)


def make_table(*methods, width=0.5):
    rows = [(name, x, x, i + x) for i, name in enumerate(methods) for x in (1, 2)]
    frame = pd.DataFrame(rows, columns=["method", "step", "threshold", "estimate"])
    return frame.assign(ci_low=frame["estimate"] - width, ci_high=frame["estimate"] + width)


def render_svg(figure):
    with mpl.rc_context({"svg.fonttype": "none"}):
        figure.savefig(out := io.StringIO(), format="svg")
    return out.getvalue()


@parametrize_plots
def test_plot_modifies_only_the_given_axes(plot):
    before, figures = dict(mpl.rcParams), plt.get_fignums()
    _, (left, right) = panels(2)
    assert plot(make_table("a", "b"), ax=right) is right
    assert right.has_data() and not left.has_data()
    assert dict(mpl.rcParams) == before and plt.get_fignums() == figures


@parametrize_plots
def test_plot_creates_axes_by_default(plot):
    ax = plot(make_table("a", width=np.nan))
    assert ax.has_data()
    plt.close(ax.figure)


@parametrize_plots
def test_labels_are_not_parsed_as_mathtext(plot):
    names = ["cost $5 or $6", "_private", "a, b", r"$\undefined$", r"a\$b"]
    figure, (ax,) = panels(1, size=(6, 4))
    plot(make_table(*names), ax=ax)
    svg = render_svg(figure)
    assert [name for name in names if f"{name}</text>" not in svg] == []


def test_import_leaves_rcparams_unchanged():
    code = """if True:
        import matplotlib as mpl
        before = mpl.rcParams.copy()
        import replaykit.plots
        assert [k for k in before if k != "backend" and mpl.rcParams[k] != before[k]] == []"""
    subprocess.run([sys.executable, "-c", code], check=True)


def test_paper_style_restores_rcparams_on_exit():
    before = mpl.rcParams["axes.spines.top"]
    with use_paper_style():
        assert not mpl.rcParams["axes.spines.top"]
    assert mpl.rcParams["axes.spines.top"] == before


def test_colors_depend_on_names_and_not_on_order():
    assert assign_method_colors(["SAC", "DQN", "PPO"]) == assign_method_colors(
        ["PPO", "SAC", "DQN"]
    )
    assert (
        assign_method_colors(["DQN"])["DQN"] == assign_method_colors(["DQN", "SAC", "TD3"])["DQN"]
    )
    assert assign_method_colors(["c"], fixed=["b", "a"])["a"] == PALETTE[1]


def test_colors_are_unique_until_the_palette_is_exhausted():
    assert set(assign_method_colors("abcdefghijkl").values()) == set(PALETTE)


def test_method_color_is_consistent_across_plot_types():
    _, (left, right) = panels(2)
    plot_curves(make_table("a", "b"), ylabel="", ax=left)
    plot_intervals(make_table("b", "a"), xlabel="", ax=right)
    assert to_hex(left.lines[0].get_color()) == to_hex(right.patches[-1].get_facecolor())


def test_curves_are_drawn_in_step_order():
    _, (ax,) = panels(1)
    plot_curves(make_table("a")[::-1], ylabel="", ax=ax)
    assert ax.lines[0].get_xydata().tolist() == [[1, 1], [2, 2]]


def test_mean_curves_count_only_the_runs_with_a_value():
    curves = pd.DataFrame({"task": "t", "method": "m", "step": [1, 1, 2, 2]})
    actual = mean_curves(curves.assign(y=[1, 3, 5, np.nan]), "y")
    assert actual[["estimate", "n_runs"]].to_numpy().tolist() == [[2, 2], [5, 1]]
    # The standard error is 1, and t with one degree of freedom is 12.706.
    assert actual["ci_high"].tolist() == pytest.approx([14.706, np.nan], abs=1e-3, nan_ok=True)


def test_mean_curves_give_no_interval_for_identical_values():
    actual = mean_curves(pd.DataFrame({"step": 1, "y": [0.1] * 3}), "y", by=[])
    assert actual[["ci_low", "ci_high"]].isna().all(axis=None)


def test_mean_curves_count_dropped_runs_and_omit_the_row_logged_at_divergence():
    finished = pd.DataFrame({"run_id": "a", "status": "finished", "step": [10, 20], "y": 1})
    diverged = pd.DataFrame({"run_id": "b", "status": "diverged", "step": [10, 13], "y": 3})
    actual = mean_curves(pd.concat([finished, diverged]), "y", by=[])
    assert actual[["step", "estimate", "n_dropped"]].values.tolist() == [[10, 2, 0], [20, 1, 1]]


def create_curve(run_id, steps, values, status="finished", method="m"):
    labels = {"run_id": run_id, "method": method, "status": status, "total_steps": steps[-1]}
    return pd.DataFrame({**labels, "step": steps, "y": values})


def test_mean_curves_average_every_run_at_each_step_when_runs_differ_in_length():
    curves = [
        create_curve("a", [10, 20, 24], [1, 2, 3]),
        create_curve("b", [10, 30, 40, 50, 56], [3, 5, 6, 7, 9]),  # Interpolated to 4 at step 20.
        create_curve("c", [10, 20, 30, 45, 47], [5, 6, 7, 8, np.nan], "diverged"),
        create_curve("d", [10, 24], [0, 1], method="other"),
    ]
    actual = mean_curves(pd.concat(curves), "y", by=["method"])
    assert actual[["step", "estimate", "n_runs", "n_dropped"]].values.tolist() == [
        [10, 3, 3, 0],
        [20, 4, 3, 0],
        [40, 6, 2, 1],
        [10, 0, 1, 0],
        [24, 1, 1, 0],
    ]


def test_curve_whose_runs_all_diverged_is_dotted_and_has_no_last_estimate():
    curves = [create_curve(name, [10, 20, 23], [1, 90, np.nan], "diverged") for name in "ab"]
    assert mean_curves(pd.concat(curves), "y", by=[])["estimate"].isna().all()
    curves.append(create_curve("c", [10, 20, 30], [1, 2, 3], method="stable"))
    table = mean_curves(pd.concat(curves), "y", by=["method"])
    assert table.groupby("method")["estimate"].last().dropna().to_dict() == {"stable": 3}
    _, (ax,) = panels(1)
    plot_curves(table, ylabel="", ax=ax)
    dotted_lines = [line for line in ax.lines if line.get_linestyle() == ":"]
    assert [line.get_xydata().tolist() for line in dotted_lines] == [[[10, 1], [20, 90]]]
    geometric = compute_geometric_means(pd.concat(curves), "y", by=["method"])
    assert geometric["diverged_estimate"].dropna().tolist() == pytest.approx([1, 90])


def test_geometric_mean_and_interval_are_symmetric_in_log_space():
    row = compute_geometric_means(pd.DataFrame({"step": 1, "y": [2, 8]}), "y", by=[]).iloc[0]
    assert [row["estimate"], row["ci_low"] * row["ci_high"]] == pytest.approx([4, 16])


def test_figure_legend_lists_the_methods_of_the_first_axes():
    figure, (first, _) = panels(2)
    plot_curves(make_table("a", "b"), ylabel="", legend=False, ax=first)
    add_figure_legend(figure)
    assert [text.get_text() for text in figure.legends[0].get_texts()] == ["a", "b"]


# Machado, Oliveira and Fernandes (2009), severity 1, on linear RGB.
VISION_MATRICES = {
    "normal": np.eye(3),
    "protanopia": [[0.152, 1.053, -0.205], [0.115, 0.786, 0.099], [-0.004, -0.048, 1.052]],
    "deuteranopia": [[0.367, 0.861, -0.228], [0.280, 0.673, 0.047], [-0.012, 0.043, 0.969]],
    "tritanopia": [[1.256, -0.077, -0.179], [-0.078, 0.931, 0.148], [0.005, 0.691, 0.304]],
}


def convert_to_oklab(colors, vision="normal"):
    rgb = np.array([to_rgb(color) for color in colors]).T
    linear = np.where(rgb <= 0.04045, rgb / 12.92, ((rgb + 0.055) / 1.055) ** 2.4)
    to_lms = [[0.4122, 0.5363, 0.0514], [0.2119, 0.6807, 0.1074], [0.0883, 0.2817, 0.6300]]
    to_lab = [[0.2105, 0.7936, -0.0041], [1.9780, -2.4286, 0.4506], [0.0259, 0.7828, -0.8087]]
    return (to_lab @ np.cbrt(to_lms @ (VISION_MATRICES[vision] @ linear).clip(0, 1))).T


@pytest.mark.parametrize("vision", VISION_MATRICES)
def test_palette_colors_are_distinct_under_color_blindness(vision):
    # seaborn's colorblind palette has pairs 0.03 apart.
    assert pdist(convert_to_oklab(PALETTE[:7], vision)).min() > 0.13
    assert pdist(convert_to_oklab(PALETTE, vision)).min() > 0.08


@pytest.mark.parametrize("template", ["{}", "SAC, n_step={}", "SAC, alpha={}, code 1f"])
def test_numeric_levels_get_darker_in_numeric_order(template):
    names = [template.format(level) for level in (1e-05, 0.5, 3, 10)]
    colors = assign_method_colors(reversed(names))
    assert (np.diff(convert_to_oklab([colors[name] for name in names])[:, 0]) < -0.1).all()


def test_levels_of_different_methods_get_categorical_colors():
    assert set(assign_method_colors(["A, n=1", "A, n=3", "B, n=5"]).values()) <= set(PALETTE)


@pytest.mark.parametrize("point_count", [1, 4, 100])
def test_many_curves_get_separate_error_bars_and_markers(point_count):
    table = pd.DataFrame(
        [(name, x, x - 1.0, x, x + 2.0) for name in "abcde" for x in range(point_count)],
        columns=["method", "step", "ci_low", "estimate", "ci_high"],
    )
    _, (ax,) = panels(1)
    plot_curves(table, ylabel="", ax=ax)
    assert not any(band.get_paths() for band in ax.collections[::3])
    assert len({line.get_marker() for line in ax.lines}) == 5
    pixel_positions = []
    for bars in ax.collections[1::3]:
        for (x, low), (_, high) in bars.get_segments():
            assert (low, high) == (x - 1, x + 2)
            assert ax.get_ylim()[0] <= low and high <= ax.get_ylim()[1]
            pixel_positions.append(bars.get_transform().transform((x, low))[0])
    assert len(pixel_positions) == 5 * min(point_count, 5)
    assert np.diff(np.sort(pixel_positions)).min() > 2


def test_axis_names_are_spelled_out():
    actual = list(map(format_axis_name, ["eval_return", "global_step", "td_error"]))
    assert actual == ["Evaluation return", "Environment steps", "TD error"]
