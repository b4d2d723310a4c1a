import json
import math

import pytest
import torch
from samples import create_perturbed_model, load_imported_model

from rayshift import NotApplicableError
from rayshift.api.export import export
from rayshift.core.generator import ModelCard, RadianceField

trimesh = pytest.importorskip("trimesh")


def create_red_field_model(compute_density):
    def evaluate(points, directions):
        return compute_density(points), torch.tensor([1.0, 0, 0]).expand_as(points)

    model = create_perturbed_model("graf-tiny")
    model.get_field = lambda latent: RadianceField(evaluate, bounding_radius=2.5)
    return model


def compute_ball_density(points):
    """A ball about (0, 0, 0.5) that has the isosurface's density of 2 at radius 1."""
    return (22 - 20 * (points - torch.tensor([0, 0, 0.5])).norm(dim=-1)).relu()


@pytest.mark.parametrize(("suffix", "up_axis"), [(".glb", 1), (".ply", 2), (".obj", 2)])
def test_export_mesh_is_watertight_colored_and_outward_facing(suffix, up_axis, tmp_path):
    model = create_red_field_model(compute_ball_density)
    mesh = trimesh.load(export(model, tmp_path / f"ball{suffix}", resolution=48), force="mesh")
    assert mesh.is_watertight
    assert mesh.volume == pytest.approx(4 / 3 * math.pi, rel=0.05)
    assert mesh.center_mass[up_axis] == pytest.approx(0.5, abs=0.01)
    colors = (
        mesh.visual.vertex_attributes["color"] if suffix == ".glb" else mesh.visual.vertex_colors
    )
    assert colors[0, :3].tolist() == [255, 0, 0]


def test_export_mesh_rejects_empty_field(tmp_path):
    model = create_red_field_model(lambda points: torch.zeros_like(points[..., 0]))
    with pytest.raises(NotApplicableError, match="empty"):
        export(model, tmp_path / "empty.ply", resolution=16)


def test_export_glb_has_matte_material_normals_and_licence(tmp_path):
    model = create_red_field_model(compute_ball_density)
    model.card = ModelCard(licence="MIT", credit="A data set")
    content = export(model, tmp_path / "ball.glb", resolution=16).read_bytes()
    tree = json.loads(content[20 : 20 + int.from_bytes(content[12:16], "little")])
    (primitive,) = tree["meshes"][0]["primitives"]
    assert primitive["attributes"].keys() == {"POSITION", "NORMAL", "COLOR_0"}
    assert tree["materials"][primitive["material"]]["pbrMetallicRoughness"]["metallicFactor"] == 0
    assert tree["asset"]["copyright"] == "A data set; MIT"


def test_export_mesh_supports_eg3d_and_refuses_gmpi(tmp_path):
    mesh = trimesh.load(export(load_imported_model("eg3d"), tmp_path / "a.ply", resolution=16))
    assert mesh.volume > 0
    with pytest.raises(NotApplicableError, match="depth but no mesh"):
        export(load_imported_model("gmpi"), tmp_path / "a.ply")
