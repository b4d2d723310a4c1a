"""Train on a PyTorch Dataset of images and cameras, with an extra loss and a callback.

python examples/train_on_dataset.py [KIMG]
"""

import sys

import torch

import rayshift


class OrbitingBalls(torch.utils.data.Dataset):
    """A colored ball beside the origin, seen from a random camera."""

    rig = rayshift.Rig()  # optional: without it, a rig is fitted to the cameras

    def __len__(self):
        return 256

    def __getitem__(self, index):
        rng = torch.Generator().manual_seed(index)
        camera = self.rig.sample_cameras(1, rng)
        center = camera.project_points(torch.tensor([[0.0, 0.0, 0.25]]))[0, 0]
        coords = (torch.arange(32) + 0.5) / 32
        distance = torch.hypot(coords[None, :] - center[0], coords[:, None] - center[1])
        color = torch.rand(3, 1, 1, generator=rng)
        return (255 * color * (distance < 0.2)).byte(), camera  # a PIL image or an array works too


def compute_color_consistency_loss(batch: rayshift.GeneratorBatch):
    """Penalize a latent whose mean color changes with the camera."""
    other_view = batch.generator(batch.latent, batch.generator.rig.camera()).rgb
    return 0.1 * (batch.images.mean((2, 3)) - other_view.mean((2, 3))).square().mean()


def print_progress(progress: rayshift.TrainingProgress):
    if progress.step % 10 == 0:
        print(f"{progress.kimg:.2f} kimg: {float(progress.stats['color consistency']):.5f}")


model_path = rayshift.train(
    OrbitingBalls(),
    "runs/balls",
    "raycond2-tiny",
    kimg=float(sys.argv[1]) if len(sys.argv) > 1 else 0.08,
    generator_losses={"color consistency": compute_color_consistency_loss},
    callbacks=[print_progress],
)
rayshift.generate(model_path, "balls.png", seeds=range(4), yaw=[-30, 0, 30])
