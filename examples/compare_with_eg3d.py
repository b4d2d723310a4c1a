"""Compare a ray-conditioned model with an EG3D, in one image and one report.

python examples/compare_with_eg3d.py ffhq512-128.pkl [--data faces.zip] [--metrics fid,pose]
"""

import argparse

import torch
import torch.nn.functional as F

import rayshift

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("eg3d", help="an official EG3D checkpoint")
parser.add_argument("--model", default="faces", help="the ray-conditioned model")
parser.add_argument("--data", help="real images, which FID needs")
parser.add_argument("--metrics", default="pose,fps")
parser.add_argument("--samples", type=int, default=256)
arguments = parser.parse_args()

models = {
    "Ray Conditioning": rayshift.load(arguments.model, "auto"),
    "EG3D": rayshift.load(arguments.eg3d, "auto"),
}

# Both have the same interface. Each gives one row: one subject from eight yaws.
rows, size = [], min(model.size for model in models.values())
for model in map(rayshift.accelerate, models.values()):
    latent = model.latent(rayshift.seeded_z([0], model.z_dim), truncation=0.7)
    views = model(latent, model.rig.camera(torch.linspace(-30, 30, 8))).rgb
    rows.append(F.interpolate(views, size, mode="bicubic", antialias=True))
rayshift.Frame(torch.cat(rows)).to_pil().save("views.png")

results = rayshift.evaluate(
    models, arguments.data, metrics=arguments.metrics, samples=arguments.samples, out="report.html"
)
for name, result in results["models"].items():
    print(name, {metric: entry["value"] for metric, entry in result["metrics"].items()})
