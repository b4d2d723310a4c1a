"""A minimal GAN training loop, built from Rayshift's networks and losses.

python examples/custom_training_loop.py [STEPS]
"""

import sys

import torch

import rayshift

PRESET, BATCH_SIZE, R1_GAMMA, R1_INTERVAL = "raycond2-tiny", 8, 0.1, 4
step_count = int(sys.argv[1]) if len(sys.argv) > 1 else 4

generator = rayshift.create(PRESET).train()
discriminator = rayshift.create_discriminator(PRESET)  # or rayshift.load_discriminator(run)
generator_optimizer = torch.optim.Adam(generator.parameters(), 0.002, betas=(0.0, 0.99))
discriminator_optimizer = torch.optim.Adam(discriminator.parameters(), 0.002, betas=(0.0, 0.99))
teacher = rayshift.load("faces-64")


@torch.no_grad()
def sample_reals():
    """Return images [N, 3, 32, 32] in [-1, 1] and their cameras. Replace this with your data."""
    camera = teacher.rig.sample_cameras(BATCH_SIZE)
    images = teacher(teacher.latent(torch.randn(BATCH_SIZE, teacher.z_dim)), camera).rgb
    return torch.nn.functional.avg_pool2d(images, 2), camera


def apply_loss(optimizer, loss):
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()


def train_step(step):
    reals, camera = sample_reals()

    def compute_logits(images):
        return discriminator(images, camera.label).logits

    fakes = generator(generator.latent(torch.randn(BATCH_SIZE, generator.z_dim)), camera).rgb
    generator_loss = rayshift.compute_generator_loss(compute_logits(fakes))
    apply_loss(generator_optimizer, generator_loss)

    loss = rayshift.compute_discriminator_loss(
        compute_logits(fakes.detach()), compute_logits(reals)
    )
    if step % R1_INTERVAL == 0:  # lazy regularization
        penalty = rayshift.compute_r1_penalty(compute_logits, reals).mean()
        loss = loss + R1_INTERVAL * R1_GAMMA / 2 * penalty
    apply_loss(discriminator_optimizer, loss)
    print(f"step {step}: generator {generator_loss.item():.3f}, discriminator {loss.item():.3f}")


for step in range(step_count):
    train_step(step)

generator.update_w_avg(generator.rig.sample_cameras(4096))  # the center of truncation
rayshift.save(generator.eval(), "custom.safetensors")
