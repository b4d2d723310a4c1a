"""The StyleGAN objective: logistic loss, lazy R1 and path length regularization, and ADA."""

from collections.abc import Callable, Hashable
from dataclasses import replace
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from rayshift.config.training import StyleGANObjectiveConfig
from rayshift.core import Camera
from rayshift.models.stylegan.discriminator import Discriminator, DiscriminatorOutput
from rayshift.models.stylegan.generator import StyleGAN
from rayshift.models.stylegan.synthesis3 import MagnitudeNormalizedConv2d
from rayshift.training import losses
from rayshift.training.augment import apply_ada, augment_similarity, blur_images
from rayshift.training.backend import compile_function, copy_dense_camera
from rayshift.training.feature_discriminator import (
    DinoDiscriminator,
    FeatureDiscriminator,
    ResNetDiscriminator,
)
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
from rayshift.training.schedule import compute_lr_decay, compute_ramp

ADAM_BETA2 = 0.99
FEATURE_RAMP_FRACTION = 0.05  # of the run, over which the vision-aided losses reach their weight
ADA_INTERVAL = 4  # steps between updates of `augment_p`
MAX_AUGMENT_P = 0.8  # closer to 1, the augmentations leak into the generated images
INITIAL_BLUR_SIGMA = 10  # pixels
PL_MEAN_RATE = 0.01
MAGNITUDE_EMA_HALF_LIFE = 20_000  # images
POSE_LOSS_BETA = 0.25
MIN_DIRECTION_STD = 0.15  # limits the pose loss along axes on which the cameras barely vary

type NamedLoss = tuple[str, Callable[[Batch], PhaseOutput]]


class StyleGANObjective(GANObjective):
    """Trains a StyleGAN2 or StyleGAN3. Fakes are rendered from the cameras of the real batch.

    Args:
        generator: The network to train.
        discriminator: Its discriminator, on the same device.
        config: Loss weights and schedules.
        batch_size: Images per step, over all processes.
        dataset_cameras: All training cameras. They standardize the targets of the pose loss.
        options: The parts of the run that are not in `config`.
    """

    generator: StyleGAN
    generator_ema: StyleGAN
    discriminator: Discriminator
    config: StyleGANObjectiveConfig
    optional_modules = ("feature_discriminator", "dino_discriminator")
    pl_mean: Tensor  # EMA of the path length
    real_sign_sum: Tensor  # sum of mean(sign(real logits)) - target since the last ADA update
    augment_p: Tensor  # ADA probability

    def __init__(
        self,
        generator: StyleGAN,
        discriminator: Discriminator,
        config: StyleGANObjectiveConfig,
        batch_size: int,
        dataset_cameras: Camera,
        options: ObjectiveOptions,
    ) -> None:
        super().__init__(generator, discriminator, config, options)
        self.batch_size = batch_size
        self.blur_sigma = 0.0
        device = generator.device
        self.register_buffer("pl_mean", torch.zeros([], device=device))
        self.register_buffer("real_sign_sum", torch.zeros([], device=device))
        self.register_buffer("augment_p", torch.tensor(config.augment_start).to(device))

        directions = dataset_cameras.forward.to(device)
        direction_std, self.direction_mean = torch.std_mean(directions, 0, correction=0)
        self.direction_std = direction_std.clamp(min=MIN_DIRECTION_STD)
        self.magnitude_ema_layers = [
            layer for layer in generator.modules() if isinstance(layer, MagnitudeNormalizedConv2d)
        ]
        self.magnitude_ema_rate = 1 - 0.5 ** (batch_size / MAGNITUDE_EMA_HALF_LIFE)

        dtype, backend = options.compute_dtype, options.compile_backend
        self.feature_discriminator = (
            ResNetDiscriminator(config, device, dtype) if config.critic_size else None
        )
        self.dino_discriminator = (
            DinoDiscriminator(config, device, dtype, backend) if config.dino_size else None
        )
        self.feature_weight = torch.zeros([], device=device)  # scheduled, and updated in place
        self.active_feature_discriminators: list[FeatureDiscriminator] = []
        # The regularizers need second derivatives, so they call the networks directly.
        self.synthesize_images = compile_function(generator.synthesize_images, backend)
        self.score_images = compile_function(self._score_images, backend)

        self.all_phases = []
        self._add_phases(
            generator,
            config.generator_rate,
            ("generator", self.compute_generator_loss),
            ("path_length", self.compute_path_length_loss),
            config.pl_interval if config.pl_weight else None,
        )
        self._add_phases(
            discriminator,
            config.discriminator_rate,
            ("discriminator", self.compute_discriminator_loss),
            ("r1", self.compute_r1_loss),
            config.r1_interval if config.r1_gamma else None,
        )
        for name, module in self.get_feature_discriminators().items():
            compute_loss = partial(self.compute_feature_discriminator_loss, module)
            self._add_phases(module, config.feature_discriminator_lr, (name, compute_loss))

    def _add_phases(
        self,
        module: nn.Module,
        learning_rate: float,
        main_loss: NamedLoss,
        regularizer: NamedLoss | None = None,
        interval: int | None = None,
    ) -> None:
        """Add an optimizer for `module`, its main phase and, every `interval` steps, another."""
        ratio = interval / (interval + 1) if interval else 1.0  # StyleGAN2's lazy regularization
        betas = (0.0, ADAM_BETA2**ratio)
        optimizer = torch.optim.Adam(module.parameters(), learning_rate * ratio, betas, fused=True)
        name, compute_loss = main_loss
        self.add_optimizer(name, optimizer)
        self.all_phases.append(TrainingPhase(name, module, optimizer, compute_loss))
        if regularizer and interval:
            name, compute_loss = regularizer
            self.all_phases.append(TrainingPhase(name, module, optimizer, compute_loss, interval))

    def get_feature_discriminators(self) -> dict[str, FeatureDiscriminator]:
        """Return the configured vision-aided discriminators, active or not, by module name."""
        modules = {name: getattr(self, name) for name in self.optional_modules}
        return {name: module for name, module in modules.items() if module is not None}

    def get_graph_key(self, phase: TrainingPhase) -> Hashable | None:
        if super().get_graph_key(phase) is None or self.blur_sigma > 0:
            return None  # the blur kernel changes at every step until it has faded
        if self.config.cuda_graphs == "gradients" and self._runs_dino(phase):
            return None  # opt-in, because capturing DINOv2 has not been tested on a GPU
        return phase.name, bool(self.active_feature_discriminators)

    def _runs_dino(self, phase: TrainingPhase) -> bool:
        is_active = self.dino_discriminator in self.active_feature_discriminators
        return is_active and phase.name in ("generator", "dino_discriminator")

    @property
    def phases(self) -> list[TrainingPhase]:
        return [
            phase
            for phase in super().phases
            if not isinstance(phase.module, FeatureDiscriminator)
            or self.active_feature_discriminators
        ]

    def preprocess_batch(self, batch: Batch) -> Batch:
        """Zoom, shift and roll the first `reframe_fraction` of the real images."""
        for module in self.active_feature_discriminators:
            module.calibrate_features(batch.reals)
        if not self.config.reframe_fraction or not self.generator.reframes:
            return batch
        expected_count = self.config.reframe_fraction * len(batch.reals)
        # A count below 1 becomes the probability of reframing one image.
        count = round(expected_count) or int(torch.rand([]) < expected_count)
        if count == 0:
            return batch
        reals, camera = augment_similarity(batch.reals[:count], batch.camera[:count])
        return Batch(
            torch.cat([reals, batch.reals[count:]]), Camera.cat([camera, batch.camera[count:]])
        )

    def compute_generator_loss(self, batch: Batch) -> PhaseOutput:
        """Compute the adversarial, vision-aided, pose and extra losses of the generator."""
        reuse_fakes = self.config.reuse_fakes
        fakes = self.generate_fakes(batch, update_magnitude_ema=reuse_fakes)
        output = self.run_discriminator(fakes.images, batch.camera)
        loss = losses.compute_generator_loss(output.logits)
        self.record_stat("generator loss", loss)
        fake_features = []
        for module in self.active_feature_discriminators:
            features = module.extract_features(fakes.images)
            loss = loss + self.feature_weight * module.compute_generator_loss(features)
            fake_features.append(tuple(feature_map.detach() for feature_map in features))
        loss = loss + self.compute_pose_loss("fake pose loss", output, batch.camera)
        images = fakes.images.detach() if reuse_fakes else None
        return PhaseOutput(
            loss + self.compute_extra_losses(fakes),
            FakeBatch(images=images, features=tuple(fake_features)),
        )

    def compute_path_length_loss(self, batch: Batch) -> PhaseOutput:
        """Compute the path length penalty on half of the batch."""
        generator = self.generator
        camera = batch.camera[: max(len(batch.camera) // 2, 1)]
        if generator.reframes:  # the resampling that reframes has no second derivative
            camera = generator.rig.canonicalize_camera(camera)
        path_lengths = losses.compute_path_lengths(
            lambda ws: generator.synthesis(ws, camera, self.render_options),
            generator.get_ws(
                sample_mixed_latents(self.generator, len(camera), self.config.style_mixing_prob),
                camera,
            ),
        )
        mean_path_length = path_lengths.detach().mean()
        self.record_stat("path length", mean_path_length)
        self.pl_mean.lerp_(mean_path_length, PL_MEAN_RATE)
        return PhaseOutput(self.config.pl_weight * (path_lengths - self.pl_mean).square().mean())

    def compute_discriminator_loss(self, batch: Batch) -> PhaseOutput:
        """Compute the adversarial and pose losses, with fakes and reals in one forward pass."""
        if batch.fakes is not None and batch.fakes.images is not None:
            fakes = batch.fakes.images
        else:
            fakes = self.generate_fakes(batch, update_magnitude_ema=True).images
        output = self.run_discriminator(
            torch.cat([fakes, batch.reals]), Camera.cat([batch.camera, batch.camera]), num_splits=2
        )
        fake_logits, real_logits = output.logits.chunk(2)
        real_sign = real_logits.detach().sign().mean()
        self.real_sign_sum.add_(real_sign - (self.config.augment_target or 0))
        loss = losses.compute_discriminator_loss(fake_logits, real_logits)
        self.record_stat("discriminator loss", loss)
        return PhaseOutput(loss + self.compute_pose_loss("real pose loss", output, batch.camera))

    def compute_r1_loss(self, batch: Batch) -> PhaseOutput:
        """Compute the R1 penalty at the augmented real images."""
        reals, labels = self.augment_discriminator_input(
            blur_images(batch.reals, self.blur_sigma), batch.camera
        )
        dtype = self.options.compute_dtype
        penalty = losses.compute_r1_penalty(
            lambda images: self.discriminator(images, labels, compute_dtype=dtype).logits, reals
        ).mean()
        self.record_stat("r1", penalty)
        return PhaseOutput(self.config.r1_gamma / 2 * penalty)

    def compute_feature_discriminator_loss(
        self, module: FeatureDiscriminator, batch: Batch
    ) -> PhaseOutput:
        """Compute the loss of the heads of `module`, on the generator phase's fake features."""
        assert batch.fakes is not None
        fake_features = batch.fakes.features[self.active_feature_discriminators.index(module)]
        loss = module.compute_discriminator_loss(
            fake_features, module.extract_features(batch.reals)
        )
        self.record_stat(module.stat_key, loss)
        return PhaseOutput(loss)

    def compute_pose_loss(
        self, stat_key: str, output: DiscriminatorOutput, camera: Camera
    ) -> Tensor | float:
        """Compute the weighted regression loss of the discriminator's pose head.

        Args:
            stat_key: Log key of the unweighted loss.
            output: Discriminator output for at least N images. Only the last N are used.
            camera: The N cameras of those images.

        Returns:
            A scalar, or 0.0 if the discriminator has no pose head.
        """
        if output.predicted_view_direction is None:
            return 0.0
        target = (camera.forward - self.direction_mean) / self.direction_std
        prediction = output.predicted_view_direction[-len(camera) :]
        loss = F.smooth_l1_loss(prediction, target, beta=POSE_LOSS_BETA)
        self.record_stat(stat_key, loss)
        return self.config.pose_weight * loss

    def generate_fakes(self, batch: Batch, update_magnitude_ema: bool) -> GeneratorBatch:
        """Render random latents from the cameras of `batch`.

        Args:
            batch: The real images and their cameras.
            update_magnitude_ema: Whether StyleGAN3's layers track their input magnitudes. It
                must be set for exactly one phase of each step.
        """
        options, camera = self.render_options, batch.camera
        if update_magnitude_ema:
            options = replace(options, magnitude_ema_rate=self.magnitude_ema_rate)
        latent = sample_mixed_latents(self.generator, len(camera), self.config.style_mixing_prob)
        ws = self.generator.get_ws(latent, camera)
        images = self.synthesize_images(ws, copy_dense_camera(camera), options)
        return GeneratorBatch(images, camera, latent, batch.reals, self.generator)

    def augment_discriminator_input(self, images: Tensor, camera: Camera) -> tuple[Tensor, Tensor]:
        """Apply ADA with probability `augment_p`.

        Args:
            images: Real or generated images [N, 3, H, W] in [-1, 1].
            camera: Their N cameras. A random crop updates the intrinsics to match.

        Returns:
            Augmented images [N, 3, H, W] and camera labels [N, 25].
        """
        images, camera = apply_ada(images, camera, self.config.augment, self.augment_p)
        return images, camera.label

    def run_discriminator(
        self, images: Tensor, camera: Camera, num_splits: int = 1
    ) -> DiscriminatorOutput:
        """Blur, augment and score images [N, 3, H, W] of N cameras, in the compute dtype."""
        images = blur_images(images, self.blur_sigma).contiguous()
        return self.score_images(images, copy_dense_camera(camera), num_splits)

    def _score_images(self, images: Tensor, camera: Camera, num_splits: int) -> DiscriminatorOutput:
        images, labels = self.augment_discriminator_input(images, camera)
        return self.discriminator(images, labels, num_splits, self.options.compute_dtype)

    def begin_step(self, step: int, progress: float = 0.0) -> None:
        super().begin_step(step, progress)
        config = self.config
        if config.blur_fade_kimg:
            fade = compute_ramp(self._to_kimg(step), 0, config.blur_fade_kimg)
            self.blur_sigma = INITIAL_BLUR_SIGMA * (1 - fade)
        start = config.feature_discriminator_start
        self.active_feature_discriminators = []
        if progress >= start and not self.is_generator_frozen:
            self.active_feature_discriminators = list(self.get_feature_discriminators().values())
            ramp = compute_ramp(progress, start, start + min(start, FEATURE_RAMP_FRACTION))
            self.feature_weight.fill_(ramp * config.feature_discriminator_weight)

    def compute_lr_factor(self, step: int, progress: float) -> float:
        if self.config.decay_kimg:
            return compute_lr_decay(self._to_kimg(step), *self.config.decay_kimg)
        return super().compute_lr_factor(step, progress)

    def end_step(self, step: int) -> None:
        half_life_kimg = self.config.ema_kimg
        if self.config.ema_rampup is not None:
            half_life_kimg = min(half_life_kimg, self.config.ema_rampup * self._to_kimg(step))
        self.update_ema(0.5 ** (self._to_kimg(1) / max(half_life_kimg, MIN_EMA_HALF_LIFE)))
        if (step + 1) % ADA_INTERVAL == 0:
            self._update_augment_p()

    def get_running_statistics(self) -> list[Tensor]:
        magnitude_emas = [layer.magnitude_ema for layer in self.magnitude_ema_layers]
        dino_buffers = self.dino_discriminator.buffers() if self.dino_discriminator else ()
        return [self.pl_mean, self.real_sign_sum, *magnitude_emas, *dino_buffers]

    def get_active_backbone_names(self) -> list[str]:
        return [module.backbone_name for module in self.active_feature_discriminators]

    def _update_augment_p(self) -> None:
        """Raise `augment_p` if the discriminator overfits the real images, else lower it."""
        if self.config.augment != "none" and self.config.augment_target is not None:
            step_size = ADA_INTERVAL * self._to_kimg(1) / self.config.ada_kimg
            self.augment_p.add_(step_size * self.real_sign_sum.sign()).clamp_(0, MAX_AUGMENT_P)
            self.record_stat("augmentation", self.augment_p)
        self.real_sign_sum.zero_()

    def _to_kimg(self, step_count: int) -> float:
        return step_count * self.batch_size / 1000


def sample_mixed_latents(generator: StyleGAN, count: int, mixing_probability: float) -> Tensor:
    """Sample latents [count, *latent_shape], with style mixing at a shared cutoff."""
    device = generator.device
    z = torch.randn(2 * count, generator.z_dim, device=device)
    latents, mixing_latents = generator.latent(z).chunk(2)
    num_ws = latents.shape[1]
    is_mixed = torch.rand([], device=device) < mixing_probability
    cutoff = torch.where(is_mixed, torch.randint(1, num_ws, [], device=device), num_ws)
    is_before_cutoff = torch.arange(num_ws, device=device)[:, None] < cutoff
    return torch.where(is_before_cutoff, latents, mixing_latents)
