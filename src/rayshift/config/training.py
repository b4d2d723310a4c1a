"""Everything that defines a training run, apart from its data set and seed."""

import math
from typing import Annotated, Literal, Self

from pydantic import Field, StrictBool, StrictInt, model_validator

from rayshift.config.base import Config
from rayshift.config.evaluation import EvaluationConfig, resolve_metric_groups
from rayshift.config.models import (
    PATCH_LABEL_SIZE,
    AnyDiscriminatorConfig,
    AnyGeneratorConfig,
    StyleGANConfig,
)
from rayshift.core import Rig
from rayshift.errors import InvalidInputError

Augmentation = Literal["none", "colour", "colour+crop"]
GraphCapture = Literal["none", "gradients", "updates"]

MIN_CRITIC_SIZE, MAX_CRITIC_SIZE = 32, 512
DINO_PATCH_SIZE = 14
FINETUNING_ADA_SPEEDUP = 5
# GRAF's schedule of the minimum patch scale: exp(-RATE * anneal * (step // INTERVAL)), capped.
PATCH_ANNEAL_RATE = 3
PATCH_ANNEAL_INTERVAL = 1000
INITIAL_MIN_PATCH_SCALE = 0.9


class ObjectiveConfig(Config):
    """The settings that all objectives share."""

    decay_start: float | None = Field(default=None, ge=0, lt=1)
    """Fraction of the run from which the learning rates fall linearly, to a tenth at its end.
    `null` disables this decay."""
    freeze_blocks: StrictInt = Field(default=0, ge=0)
    """Number of the discriminator's blocks, from the highest resolution down, that are not trained
    (FreezeD). It reduces overfitting when fine-tuning on few images."""
    cuda_graphs: GraphCapture = "none"
    """What CUDA graphs capture: `none`, each phase's `gradients`, or its optimizer `updates` too.
    With several processes, `updates` acts as `gradients`."""


class StyleGANObjectiveConfig(ObjectiveConfig):
    """Losses, optimizers and augmentation of a StyleGAN. The defaults are the paper's."""

    family: Literal["stylegan"] = "stylegan"
    """Identifies the objective."""
    cuda_graphs: GraphCapture = "gradients"
    """What CUDA graphs capture: `none`, the `gradients` of each phase that does not run DINOv2, or
    every phase with its optimizer `updates`. With several processes, updates are not captured."""
    generator_rate: float = Field(default=0.002, gt=0)
    """Learning rate of the generator."""
    discriminator_rate: float = Field(default=0.002, gt=0)
    """Learning rate of the discriminator."""
    decay_kimg: tuple[float, float] | None = None
    """Start and end, in kimg, of a linear decay of the learning rates to a tenth. If it is set,
    it replaces `decay_start`."""
    r1_gamma: float = Field(default=1.0, ge=0)
    """Weight of the R1 gradient penalty. 0 disables it."""
    r1_interval: StrictInt = Field(default=16, gt=0)
    """Steps between evaluations of the R1 penalty (lazy regularization)."""
    pl_weight: float = Field(default=2.0, ge=0)
    """Weight of the path length regularizer. 0 disables it."""
    pl_interval: StrictInt = Field(default=4, gt=0)
    """Steps between evaluations of the path length regularizer."""
    style_mixing_prob: float = Field(default=0.9, ge=0, le=1)
    """Probability of style mixing for a batch."""
    pose_weight: float = Field(default=2.0, ge=0)
    """Weight of the view direction loss, if `discriminator.pose_head` is set."""
    critic_size: StrictInt = 0
    """Input resolution, from 32 to 512, of the vision-aided (feature) discriminator on a frozen
    ResNet-18. 0 disables it."""
    dino_size: StrictInt = Field(default=0, ge=0, le=518)
    """Input resolution, a multiple of 14, of the vision-aided discriminator on a frozen DINOv2. 0
    disables it."""
    feature_discriminator_weight: float = Field(default=0.1, ge=0)
    """Weight of each vision-aided discriminator in the generator's loss. Higher weights trade
    variety for sharpness."""
    feature_discriminator_start: float = Field(default=0.5, ge=0, le=1)
    """Fraction of the run at which the vision-aided discriminators start. Their weight then rises
    over the next 5% of the run."""
    feature_discriminator_lr: float = Field(default=0.01, gt=0)
    """Learning rate of the vision-aided discriminators' heads."""
    feature_label_smoothing: float = Field(default=0.1, ge=0, lt=0.5)
    """One-sided label smoothing of those heads."""
    feature_color_jitter: StrictBool = True
    """Jitters the colors of the images that those heads see."""
    reframe_fraction: float = Field(default=0.125, ge=0, le=1)
    """Fraction of each batch that gets a random zoom, shift and roll, if `generator.reframe_at` is
    set."""
    ema_kimg: float = Field(default=10.0, gt=0)
    """Half-life, in kimg, of the exponential moving average (EMA) of the generator's weights."""
    ema_rampup: float | None = Field(default=0.05, ge=0)
    """Caps the EMA half-life at this fraction of the images seen so far. `null` disables the
    cap."""
    blur_fade_kimg: float = Field(default=0.0, ge=0)
    """Duration, in kimg, over which an initial blur of the discriminator's input fades out. 0
    disables the blur."""
    reuse_fakes: StrictBool = False
    """Trains the discriminator on the images of the generator's phase, which saves a forward
    pass."""
    augment: Augmentation = "none"
    """Transformations of adaptive discriminator augmentation (ADA). `colour+crop` adds zooms and
    shifts, and updates the camera to match."""
    augment_start: float = Field(default=0.0, ge=0, le=1)
    """Initial augmentation probability."""
    augment_target: float | None = Field(default=0.6, ge=0, le=1)
    """ADA's target for the mean sign of the real logits. `null` fixes the probability at
    `augment_start`."""
    ada_kimg: float = Field(default=500.0, gt=0)
    """Duration, in kimg, in which ADA can change the probability by 1."""
    new_channel_init: Literal["zero", "random"] = "zero"
    """Initialization of the ray channels that are added to a pretrained generator."""

    @model_validator(mode="after")
    def _check_ranges(self) -> Self:
        if self.decay_kimg is not None and self.decay_kimg[0] >= self.decay_kimg[1]:
            raise InvalidInputError(
                f"decay_kimg must be (start, end) with start < end, got {self.decay_kimg}"
            )
        if self.critic_size != 0 and not MIN_CRITIC_SIZE <= self.critic_size <= MAX_CRITIC_SIZE:
            raise InvalidInputError(
                f"critic_size must be 0 or from {MIN_CRITIC_SIZE} to {MAX_CRITIC_SIZE}, "
                f"got {self.critic_size}"
            )
        if self.dino_size % DINO_PATCH_SIZE != 0:
            raise InvalidInputError(
                f"dino_size must be a multiple of {DINO_PATCH_SIZE}, got {self.dino_size}"
            )
        return self

    def adapt_for_finetuning(self) -> Self:
        """Return the settings for pretrained networks, which need no blur and overfit sooner."""
        return self.replace(
            blur_fade_kimg=0,
            ada_kimg=self.ada_kimg / FINETUNING_ADA_SPEEDUP,
            ema_rampup=None if self.new_channel_init == "random" else self.ema_rampup,
        )


class RadianceObjectiveConfig(ObjectiveConfig):
    """Losses, optimizers and patch sampling of a radiance field. The defaults are GRAF's."""

    family: Literal["radiance"] = "radiance"
    """Identifies the objective."""
    optimizer: Literal["rmsprop", "adam"] = "rmsprop"
    """Optimizer of both networks."""
    generator_rate: float = Field(default=5e-4, gt=0)
    """Learning rate of the generator."""
    discriminator_rate: float = Field(default=1e-4, gt=0)
    """Learning rate of the discriminator."""
    halve_at: tuple[StrictInt, ...] = (50_000, 100_000, 200_000)
    """Steps at which both learning rates are halved."""
    r1_weight: float = Field(default=10.0, ge=0)
    """Weight of the R1 gradient penalty, which is averaged over pixels as in the official code."""
    r1_interval: StrictInt = Field(default=1, gt=0)
    """Steps between evaluations of the R1 penalty (lazy regularization)."""
    min_patch_scale: float = Field(default=0.25, gt=0, le=1)
    """Final lower bound of a patch's side, as a fraction of the image's."""
    patch_scale_anneal: float = Field(default=0.0025, ge=0)
    """Exponential decay rate of that lower bound, which starts at 0.9. 0 starts at
    `min_patch_scale`."""
    patch_scale_exponent: float = Field(default=1.0, gt=0)
    """Shapes the distribution of patch scales: 1 is uniform, and less favors small patches."""
    patch_offset_fraction: float = Field(default=1.0, ge=0, le=1)
    """Fraction of the possible patch offsets that is used. Less than 1 favors the center."""
    color_weight: float = Field(default=0.0, ge=0)
    """Weight of a loss that matches the distribution of the objects' dominant colors to that of
    the real images. 0 disables it."""
    density_noise_steps: StrictInt = Field(default=5000, ge=0)
    """Steps over which the standard deviation of the density noise falls from 1 to 0. 0 disables
    the noise."""
    ema_decay: float = Field(default=0.999, ge=0, le=1)
    """Per-step decay of the exponential moving average (EMA) of the generator's weights."""
    ema_rampup: float | None = Field(default=None, ge=0)
    """Caps the EMA half-life at this fraction of the steps so far. `null` disables the cap."""
    flip_patches: StrictBool = False
    """Flips the discriminator's input patches horizontally at random."""
    reuse_fakes: StrictBool = False
    """Updates the generator first and trains the discriminator on the same patches, which saves a
    forward pass."""

    def get_min_patch_scale(self, step: int) -> float:
        """Return the annealed lower bound. Large patches come first, to learn the layout."""
        if self.patch_scale_anneal <= 0:
            return self.min_patch_scale
        exponent = -PATCH_ANNEAL_RATE * (step // PATCH_ANNEAL_INTERVAL) * self.patch_scale_anneal
        return min(INITIAL_MIN_PATCH_SCALE, max(self.min_patch_scale, math.exp(exponent)))


AnyObjectiveConfig = Annotated[
    StyleGANObjectiveConfig | RadianceObjectiveConfig, Field(discriminator="family")
]


class PoseLabelingConfig(Config):
    """How cameras are estimated for a data set that has none."""

    field: str | None = None
    """Radiance field preset or model from which the pose estimator is distilled. `null` chooses the
    method from the images."""
    kimg: float = Field(default=60.0, ge=0)
    """Training duration of that field, in kimg, if it is a preset."""
    steps: StrictInt = Field(default=2000, gt=0)
    """Training steps of the pose estimator."""


class TrainingConfig(Config):
    """The settings of a training run. A preset is a named instance."""

    name: str
    """Name of the preset."""
    generator: AnyGeneratorConfig
    """Architecture of the generator."""
    discriminator: AnyDiscriminatorConfig
    """Architecture of the discriminator."""
    recipe: AnyObjectiveConfig
    """Training objective: losses, optimizers and augmentation."""
    rig: Rig
    """Pose prior of a radiance field. A StyleGAN uses the rig of its data set."""
    kimg: float = Field(ge=0)
    """Default training duration, in thousands of real images."""
    schedule_kimg: float | None = Field(default=None, gt=0)
    """Length of the run, in kimg, for the settings that are fractions of it. `null` uses `--kimg`,
    or else `--minutes`, or else `kimg`."""
    batch: StrictInt = Field(default=32, gt=0)
    """Total batch size over all processes."""
    micro_batch: StrictInt | None = Field(default=None, gt=0)
    """Maximum batch size of one forward pass, beyond which gradients are accumulated. `null` sets
    no limit."""
    precision: Literal["mixed", "float32"] = "mixed"
    """`mixed` computes in bfloat16 where the hardware is faster in it."""
    compile: StrictBool = False
    """Compiles a StyleGAN's networks with `torch.compile` on a CUDA device, which delays the first
    step by minutes. Other devices ignore it."""
    fast_kernels: StrictBool = False
    """Enables cuDNN's autotuner on a CUDA device, and with mixed precision TF32 matrix products."""
    discriminator_warmup_kimg: float = Field(default=4.0, ge=0)
    """If an `--init` model has no discriminator, a new one first trains alone for this many
    kimg."""
    generator_warmup_kimg: float = Field(default=4.0, ge=0)
    """Duration, in kimg, over which the learning rate of an `--init` generator rises from 0."""
    mirror: StrictBool = False
    """Flips training images horizontally at random, and mirrors their cameras."""
    yaw_balance: float = Field(default=0.0, ge=0, le=1)
    """Oversampling of rare yaws, from 0 (the data's distribution) to 1 (close to uniform)."""
    cameras: PoseLabelingConfig = Field(default_factory=PoseLabelingConfig)
    """Pose labeling, which runs first if the generator needs cameras and the data has none."""
    save_minutes: float = Field(default=5.0, gt=0)
    """Minutes between checkpoints."""
    save_kimg: float | None = Field(default=None, gt=0)
    """Interval of additional checkpoints, in kimg. `null` saves by time only."""
    keep_snapshots: StrictInt = Field(default=3, ge=0)
    """Number of most recent model snapshots to keep."""
    diagnostic_samples: StrictInt = Field(default=96, ge=8)
    """Number of images generated for the diagnostics at each checkpoint."""
    metrics: tuple[str, ...] = ()
    """Metric groups of `rayshift evaluate` to compute and log at each checkpoint."""
    evaluation: EvaluationConfig = Field(default_factory=EvaluationConfig)
    """Settings of those metrics."""
    inherit_source_size: StrictBool = False
    """Accepts an `--init` model of any resolution, which then replaces `generator.size`."""

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        resolve_metric_groups(self.metrics)
        expected = "stylegan" if isinstance(self.generator, StyleGANConfig) else "radiance"
        if self.recipe.family != expected:
            raise InvalidInputError(
                f"recipe.family must be {expected!r} for a {self.generator.family} generator, "
                f"got {self.recipe.family!r}"
            )
        if expected == "radiance" and self.discriminator.label_size not in (0, PATCH_LABEL_SIZE):
            raise InvalidInputError(
                f"discriminator.label_size must be 0 or {PATCH_LABEL_SIZE} for a radiance field, "
                f"got {self.discriminator.label_size}"
            )
        return self

    @property
    def needs_cameras(self) -> bool:
        """Whether the training images must have camera labels."""
        return isinstance(self.generator, StyleGANConfig) and self.generator.conditioning != "none"
