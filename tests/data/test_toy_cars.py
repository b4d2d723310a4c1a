"""The ground truth of the procedural toy cars."""

import pytest
import torch

from rayshift.data.toy_cars import ToyCar, make_toy_car


@pytest.mark.parametrize("index", range(4))
def test_toy_car_depth_lies_on_mesh(index):
    trimesh = pytest.importorskip("trimesh")
    car, camera = make_toy_car(index)
    _, depth, opacity = car.render(camera, 24, supersample=1)
    points = camera.position + depth[0, 0, ..., None] * camera.get_pixel_rays(24)[0]
    surface_points = points[opacity[0, 0] > 0]
    vertices, faces, _ = car.build_mesh()
    mesh = trimesh.Trimesh(vertices.numpy(), faces.numpy(), process=False)
    assert mesh.is_volume
    assert len(surface_points) > 40
    _, distances, _ = trimesh.proximity.closest_point_naive(mesh, surface_points.numpy())
    assert distances.max() < 1e-3


def test_render_equals_render_without_bounding_boxes(monkeypatch):
    car, camera = make_toy_car(3)
    camera = camera.reframed(zoom=2, shift=(0.2, 0))
    expected = torch.cat(car.render(camera, 24), dim=1)
    monkeypatch.setattr(ToyCar, "_compute_bounds", lambda *_: [[0, 0, 48, 48]] * len(car.colors))
    torch.testing.assert_close(torch.cat(car.render(camera, 24), dim=1), expected)
