"""The GRAF objective (Schwarz et al. 2020): a patch discriminator, and cameras from a prior."""

from collections.abc import Hashable
from dataclasses import replace

import torch
from torch import Tensor, nn

from rayshift.config.training import RadianceObjectiveConfig
from rayshift.models import AnyDiscriminator
from rayshift.models.radiance.generator import RadianceGenerator
from rayshift.ops.constants import get_constant
from rayshift.ops.resample import crop_and_resize
from rayshift.training import losses
from rayshift.training.hooks import GeneratorBatch
from rayshift.training.objective import (
    MIN_EMA_HALF_LIFE,
    Batch,
    FakeBatch,
    GANObjective,
    ObjectiveOptions,
    PhaseOutput,
    TrainingPhase,
)

SQUARED_GRADIENT_DECAY = 0.99  # Adam's beta2 and RMSprop's alpha


def compute_patch_windows(
    scale: Tensor, offset: Tensor, patch_resolution: int, image_resolution: int
) -> Tensor:
    """Convert GRAF's patch parameters to crop windows.

    At scale 1, the outermost samples of a patch lie on the centers of the image's border pixels.

    Args:
        scale: Patch size as a fraction of the image, [N, 1].
        offset: Patch center (x, y) [N, 2] in [-1, 1].
        patch_resolution: Height and width of a patch, in pixels.
        image_resolution: Height and width of the image, in pixels.

    Returns:
        Windows (left, top, width, height) [N, 4], in image widths.
    """
    pixel_center_span = (image_resolution - 1) / image_resolution
    extent = scale * pixel_center_span * patch_resolution / (patch_resolution - 1)
    return torch.cat([(1 + offset * pixel_center_span - extent) / 2, extent, extent], dim=1)


class RadianceObjective(GANObjective):
    """Trains a radiance field on random patches. The cameras of the real images are not used.

    Args:
        generator: The field to train. Its rig is the pose prior.
        discriminator: Its discriminator, whose input size is the patch resolution P.
        config: Loss weights and schedules.
        options: The parts of the run that are not in `config`.
    """

    generator: RadianceGenerator
    config: RadianceObjectiveConfig

    def __init__(
        self,
        generator: RadianceGenerator,
        discriminator: AnyDiscriminator,
        config: RadianceObjectiveConfig,
        options: ObjectiveOptions,
    ) -> None:
        super().__init__(generator, discriminator, config, options)
        self.patch_resolution: int = discriminator.config.size
        self.is_r1_due = True
        # Scheduled values are tensors that are updated in place, so that CUDA graphs see them.
        self.patch_scale_range = torch.zeros([], device=generator.device)  # 1 - the minimum scale
        self.density_noise_std = torch.zeros([], device=generator.device)
        g_optimizer = self._build_optimizer(generator, config.generator_rate)
        d_optimizer = self._build_optimizer(discriminator, config.discriminator_rate)
        self.add_optimizer("generator", g_optimizer)
        self.add_optimizer("discriminator", d_optimizer)
        g_phase = TrainingPhase("generator", generator, g_optimizer, self.compute_generator_loss)
        d_phase = TrainingPhase(
            "discriminator", discriminator, d_optimizer, self.compute_discriminator_loss
        )
        self.all_phases = [g_phase, d_phase] if config.reuse_fakes else [d_phase, g_phase]

    def _build_optimizer(self, module: nn.Module, learning_rate: float) -> torch.optim.Optimizer:
        if self.config.optimizer == "adam":
            betas = (0.0, SQUARED_GRADIENT_DECAY)
            return torch.optim.Adam(module.parameters(), learning_rate, betas, fused=True)
        return torch.optim.RMSprop(module.parameters(), learning_rate, alpha=SQUARED_GRADIENT_DECAY)

    def get_graph_key(self, phase: TrainingPhase) -> Hashable | None:
        if super().get_graph_key(phase) is None:
            return None
        has_r1 = self.is_r1_due and phase.module is self.discriminator
        return phase.name, has_r1, self.render_options.adds_density_noise

    def compute_generator_loss(self, batch: Batch) -> PhaseOutput:
        """Compute the non-saturating loss on new patches, plus the color and extra losses."""
        fakes, labels = self.render_fake_patches(batch)
        loss = losses.compute_generator_loss(self.run_discriminator(fakes.images, labels))
        self.record_stat("generator loss", loss)
        if self.config.color_weight:
            color_loss = losses.compute_color_loss(fakes.images, batch.reals)
            self.record_stat("color loss", color_loss)
            loss = loss + self.config.color_weight * color_loss
        loss = loss + self.compute_extra_losses(fakes)
        if self.config.reuse_fakes:
            return PhaseOutput(loss, FakeBatch(images=fakes.images.detach(), labels=labels))
        return PhaseOutput(loss)

    def compute_discriminator_loss(self, batch: Batch) -> PhaseOutput:
        """Compute the logistic loss, plus the R1 penalty at every `r1_interval`-th step."""
        config = self.config
        windows, real_labels = self.sample_patch_windows(len(batch.reals))
        reals = crop_and_resize(batch.reals, windows, self.patch_resolution)
        if batch.fakes is None:
            generated, fake_labels = self.render_fake_patches(batch)
            fakes = generated.images
        else:
            assert batch.fakes.images is not None and batch.fakes.labels is not None
            fakes, fake_labels = batch.fakes.images, batch.fakes.labels
        fake_logits = self.run_discriminator(fakes, fake_labels)
        real_logits = self.run_discriminator(reals, real_labels)
        loss = losses.compute_discriminator_loss(fake_logits, real_logits)
        self.record_stat("discriminator loss", loss)
        if not self.is_r1_due:
            return PhaseOutput(loss)

        penalties = losses.compute_r1_penalty(
            lambda patches: self.run_discriminator(patches, real_labels), reals
        )
        penalty = penalties.mean() / self.patch_resolution**2
        self.record_stat("r1", penalty)
        return PhaseOutput(loss + config.r1_weight * config.r1_interval * penalty)

    def sample_patch_windows(self, count: int) -> tuple[Tensor, Tensor]:
        """Sample patches that lie inside the image.

        Returns:
            Windows (left, top, width, height) [count, 4] in image widths, and discriminator labels
            (scale, x, y) [count, 3] in [-1, 1].
        """
        uniform = torch.rand(count, 3, device=self.generator.device)
        scale = 1 - self.patch_scale_range * uniform[:, :1] ** self.config.patch_scale_exponent
        offset = (1 - scale) * (2 * uniform[:, 1:] - 1) * self.config.patch_offset_fraction
        windows = compute_patch_windows(scale, offset, self.patch_resolution, self.generator.size)
        return windows, torch.cat([2 * scale - 1, offset], dim=1)

    def render_fake_patches(self, batch: Batch) -> tuple[GeneratorBatch, Tensor]:
        """Render one patch [3, P, P] per real image, and return their labels [N, 3] too."""
        generator, count, device = self.generator, len(batch.reals), self.generator.device
        windows, labels = self.sample_patch_windows(count)
        camera = generator.rig.sample_cameras(count, device=device).cropped(windows)
        latent = generator.latent(torch.randn(count, generator.z_dim, device=device))
        frame = generator(latent, camera, self.patch_resolution, options=self.render_options)
        return GeneratorBatch(frame.rgb, camera, latent, batch.reals, generator), labels

    def run_discriminator(self, patches: Tensor, labels: Tensor) -> Tensor:
        """Return logits [N] for patches [N, 3, P, P] and labels [N, 3], after any random flip."""
        if self.config.flip_patches:
            flip_mask = torch.rand(len(patches), 1, device=patches.device) < 0.5
            patches = torch.where(flip_mask[..., None, None], patches.flip(3), patches)
            labels = torch.where(flip_mask, labels * get_constant((1, -1, 1), labels), labels)
        compute_dtype = self.render_options.compute_dtype
        logits: Tensor = self.discriminator(patches, labels, compute_dtype=compute_dtype).logits
        return logits

    def begin_step(self, step: int, progress: float = 0.0) -> None:
        super().begin_step(step, progress)
        self.is_r1_due = step % self.config.r1_interval == 0
        self.patch_scale_range.fill_(1 - self.config.get_min_patch_scale(step))
        noise_std: Tensor | float = 0.0  # only this number, not a tensor, skips the random draws
        if step < self.config.density_noise_steps:
            noise_std = self.density_noise_std.fill_(1 - step / self.config.density_noise_steps)
        self.render_options = replace(self.render_options, density_noise_std=noise_std)

    def compute_lr_factor(self, step: int, progress: float) -> float:
        passed_count = sum(step >= milestone for milestone in self.config.halve_at)
        return 0.5**passed_count * super().compute_lr_factor(step, progress)

    def end_step(self, step: int) -> None:
        decay = self.config.ema_decay
        if self.config.ema_rampup:
            half_life_steps = self.config.ema_rampup * step + MIN_EMA_HALF_LIFE
            decay = min(decay, 0.5 ** (1 / half_life_steps))
        self.update_ema(decay)
