import pytest
import torch
from PIL import Image

from rayshift.metrics import report, tables
from rayshift.metrics.distribution import YAW_BANDS


@pytest.mark.parametrize("yaw", [0, -9.99, 10, -25, 119.9, 180, -180])
def test_yaw_bands_contain_each_angle_once(yaw):
    assert sum(bool(band.get_mask(torch.tensor(yaw))) for band in YAW_BANDS) == 1


def test_format_html_report_plots_yaw_bands(monkeypatch):
    plotted_curves = {}

    def record_curves(curves, *_):
        plotted_curves.update(curves)
        return Image.new("RGB", (8, 8))

    monkeypatch.setattr(report, "plot_curves", record_curves)
    values = {"fid": 3.0, "fid@yaw0-10": 2.0, "fid@yaw120-180": 5.0, "fps": 60.0}
    metrics = {
        name: {"value": value, "interval": None, "protocol": {"size": 8}}
        for name, value in values.items()
    }
    page = report.format_html_report({"a": {"metrics": metrics, "skipped": {}, "notes": []}}, {})
    assert plotted_curves == {"fid": [(5, 2.0), (150, 5.0)]}
    assert page.count("<img") == 1


def test_build_comparison_tables_follows_paper_layout():
    def make_results(**values):
        metrics = {
            name: {"value": value, "interval": [0.9 * value, 1.1 * value], "protocol": {"size": 64}}
            for name, value in values.items()
        }
        return {"metrics": metrics}

    generation, inversion, other = tables.build_comparison_tables(
        {
            "2D": make_results(kid=0.00048, fid=2.7),
            "3D": make_results(pose_mse=0.005, fid=4.7, inversion_psnr=26.56, yaw_error=3.0),
        }
    )
    assert generation.header == ["Model", "Size", "FID↓", "KID x100↓", "Pose↓"]
    assert generation.rows == [
        ["2D", "64", "2.70 ± 0.27", "0.0480 ± 0.0048", "-"],
        ["3D", "64", "4.70 ± 0.47", "-", "0.00500 ± 0.00050"],
    ]
    assert inversion.rows == [["2D", "-", "-"], ["3D", "64", "26.6 ± 2.7"]]
    assert other.rows == [["yaw_error", "-", "3.00 ± 0.30"]]
