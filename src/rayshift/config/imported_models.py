"""Architectures that are loaded from official checkpoints, and that Rayshift cannot train."""

from typing import Annotated, Literal, Self

from pydantic import Field, StrictBool, StrictInt, model_validator

from rayshift.config.base import Config
from rayshift.config.models import (
    ChannelCount,
    GRAFConfig,
    StyleGAN2Config,
    StyleGAN3Config,
    TriplaneConfig,
)
from rayshift.errors import InvalidInputError

PlaneAxes = Literal["xy", "xz", "yx", "yz", "zx", "zy"]
PositiveFloat = Annotated[float, Field(gt=0)]

MIN_IMPORTANCE_SAMPLES = 4  # coarse samples that the importance distribution needs


class SuperresolutionConfig(Config):
    """EG3D's super-resolution network, which consists of two StyleGAN2 blocks."""

    input_size: StrictInt = Field(default=128, ge=4, le=1024)
    """Resolution to which the rendered features are resized."""
    factor: Literal[2, 4] = 4
    """Upsampling factor. With 2, the first block keeps the resolution."""
    widths: tuple[ChannelCount, ChannelCount] = (256, 128)
    """Channel count of each block."""
    clamps: tuple[PositiveFloat | None, PositiveFloat | None] = (256.0, 256.0)
    """Magnitude to which each block clamps its outputs (`conv_clamp`). `null` disables it."""
    antialias: StrictBool = True
    """Whether features that are larger than `input_size` are resized with antialiasing."""
    noise: StrictBool = False
    """Whether the layers add per-pixel noise."""


class EG3DConfig(Config):
    """An EG3D generator (Chan et al. 2022). The defaults are those of `ffhq512-128`."""

    family: Literal["eg3d"] = "eg3d"
    """Identifies the architecture."""
    backbone: StyleGAN2Config = Field(
        default_factory=lambda: StyleGAN2Config(
            size=256, conditioning="none", clamp=None, mapping_layers=2
        )
    )
    """The StyleGAN2 that synthesizes the three feature planes."""
    superresolution: SuperresolutionConfig = Field(default_factory=SuperresolutionConfig)
    """The network that turns the rendered features into the image."""
    label_scale: float = 1.0
    """Factor on the frontal camera that the mapping network sees (`c_scale`)."""
    label_radius: float = 2.7
    """Distance of that camera from the origin (`avg_camera_radius`)."""
    plane_axes: tuple[PlaneAxes, PlaneAxes, PlaneAxes] = ("xy", "xz", "zx")
    """The horizontal and vertical world axis of each plane."""
    plane_channels: ChannelCount = 32
    """Number of channels in each feature plane."""
    box_size: PositiveFloat = 1.0
    """Side of the cube that the planes span, in world units (`box_warp`)."""
    decoder_width: ChannelCount = 64
    """Hidden width of the decoder MLP."""
    decoder_rate: PositiveFloat = 1.0
    """Learning rate multiplier of the decoder, which scales its stored weights."""
    feature_channels: StrictInt = Field(default=32, ge=3, le=8192)
    """Number of rendered channels, of which the first three are a low-resolution color image."""
    ray_size: StrictInt = Field(default=128, ge=2, le=1024)
    """Resolution at which rays are traced (`neural_rendering_resolution`)."""
    ray_limits: tuple[float, float] | None = (2.25, 3.3)
    """Distances at which rays start and end. `null` uses their intersections with the cube."""
    samples: StrictInt = Field(default=48, ge=2, le=1024)
    """Number of evenly spaced samples per ray (`depth_resolution`)."""
    importance_samples: StrictInt = Field(default=48, ge=0, le=1024)
    """Number of additional samples near the surface (`depth_resolution_importance`)."""
    disparity_sampling: StrictBool = False
    """Spaces the samples evenly in inverse distance."""
    background: Literal["white", "black"] = "black"
    """Color behind the field."""

    @model_validator(mode="after")
    def _check_sampling(self) -> Self:
        _check_backbone(self.backbone)
        if self.ray_limits is not None and not self.ray_limits[0] < self.ray_limits[1]:
            raise InvalidInputError(
                f"ray_limits must be (start, end) with start < end, got {self.ray_limits}"
            )
        if self.disparity_sampling and self.ray_limits is not None and self.ray_limits[0] <= 0:
            raise InvalidInputError(
                f"ray_limits must be positive with disparity_sampling, got {self.ray_limits}"
            )
        if self.importance_samples and self.samples < MIN_IMPORTANCE_SAMPLES:
            raise InvalidInputError(
                f"samples must be at least {MIN_IMPORTANCE_SAMPLES} with importance_samples, "
                f"got {self.samples}"
            )
        return self

    @property
    def z_dim(self) -> int:
        return self.backbone.z_dim

    @property
    def size(self) -> int:
        """Image resolution in pixels."""
        return self.superresolution.input_size * self.superresolution.factor


class GMPIConfig(Config):
    """A generative multiplane image (Zhao et al. 2022). The defaults are those for FFHQ."""

    family: Literal["gmpi"] = "gmpi"
    """Identifies the architecture."""
    backbone: StyleGAN2Config = Field(default_factory=lambda: StyleGAN2Config(conditioning="none"))
    """The StyleGAN2 that synthesizes the colors."""
    alpha_size: StrictInt = Field(default=256, ge=4)
    """Highest resolution whose block contributes to the alpha maps."""
    border_fraction: float = Field(default=0.05, ge=0, lt=0.5)
    """Fraction of the width, at each side, from which the background is interpolated."""
    planes: StrictInt = Field(default=96, ge=2, le=1024)
    """Number of planes. Any number works with the same weights."""
    near: PositiveFloat = 0.95
    """Distance of the first plane from the frontal camera."""
    far: PositiveFloat = 1.12
    """Distance of the last plane, which holds the background."""
    fov: float = Field(default=12.6, gt=0, lt=180)
    """Field of view, in degrees, that the other planes would fill at the distance `far`."""
    background_extent: tuple[PositiveFloat, PositiveFloat] = (0.4944749, 0.4146447)
    """Width and height of the last plane, in world units."""

    @model_validator(mode="after")
    def _check_geometry(self) -> Self:
        _check_backbone(self.backbone)
        if self.near >= self.far:
            raise InvalidInputError(f"near must be less than far ({self.far}), got {self.near}")
        return self

    @property
    def z_dim(self) -> int:
        return self.backbone.z_dim

    @property
    def size(self) -> int:
        """Image resolution in pixels."""
        return self.backbone.size


def _check_backbone(backbone: StyleGAN2Config) -> None:
    if backbone.conditioning != "none":
        raise InvalidInputError(
            f"backbone.conditioning must be 'none', got {backbone.conditioning!r}"
        )


LoadableGeneratorConfig = Annotated[
    StyleGAN2Config | StyleGAN3Config | GRAFConfig | TriplaneConfig | EG3DConfig | GMPIConfig,
    Field(discriminator="family"),
]
