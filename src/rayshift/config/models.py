"""Network architectures. The field names are the `architecture` keys of model files."""

from typing import Annotated, Literal, Self

from pydantic import Field, StrictBool, StrictInt, model_validator

from rayshift.config.base import Config
from rayshift.errors import InvalidInputError

Conditioning = Literal["rays", "released-rays", "pose", "none"]

RAY_CHANNELS = 6  # of a Plücker embedding: moment and direction
CAMERA_LABEL_SIZE = 25  # a flattened 4 x 4 pose and 3 x 3 intrinsics matrix
PATCH_LABEL_SIZE = 3  # a patch's scale, x offset and y offset
RESOLUTIONS = [2**power for power in range(3, 13)]
PATCH_RESOLUTIONS = (16, 32, 64, 128)
MIN_STYLEGAN3_RESOLUTION = 16

ChannelCount = Annotated[StrictInt, Field(ge=1, le=8192)]
OctaveCount = Annotated[StrictInt, Field(ge=0, le=24)]


def _check_resolution(name: str, resolution: int) -> None:
    if resolution not in RESOLUTIONS:
        raise InvalidInputError(
            f"{name} must be a power of two from {RESOLUTIONS[0]} to {RESOLUTIONS[-1]}, "
            f"got {resolution}"
        )


class BackboneConfig(Config):
    """Convolution blocks at each resolution from 4 px to `size`, and a mapping network."""

    size: StrictInt = 512
    """Image resolution in pixels, a power of two from 8 to 4096."""
    channel_base: StrictInt = Field(default=32768, gt=0)
    """Channel count multiplier: a StyleGAN2 block has `channel_base / resolution` channels."""
    channel_max: ChannelCount = 512
    """Maximum number of channels in a layer."""
    widths: tuple[ChannelCount, ...] = ()
    """Channel counts, from the lowest resolution up. If given, they override `channel_base` and
    `channel_max`."""
    clamp: float | None = 256.0
    """Magnitude to which convolution outputs are clamped (`conv_clamp`). `null` disables it."""
    mapping_layers: StrictInt = Field(default=8, ge=1, le=64)
    """Number of layers in the mapping network."""
    mapping_rate: float = Field(default=0.01, gt=0)
    """Learning rate multiplier of the mapping network."""

    @model_validator(mode="after")
    def _check_size(self) -> Self:
        _check_resolution("size", self.size)
        return self

    def get_channels_by_resolution(self) -> dict[int, int]:
        """Return the channel count of each block, from resolution 4 up to `size`."""
        resolutions = [2**power for power in range(2, self.size.bit_length())]
        channels = self.widths or [
            min(max(self.channel_base // resolution, 1), self.channel_max)
            for resolution in resolutions
        ]
        if len(channels) < len(resolutions):
            raise InvalidInputError(
                f"widths must have at least {len(resolutions)} entries at size {self.size}, "
                f"got {list(channels)}"
            )
        return dict(zip(resolutions, channels, strict=False))


class StyleGANConfig(BackboneConfig):
    """The settings that StyleGAN2 and StyleGAN3 generators share."""

    conditioning: Conditioning = "rays"
    """How the camera enters the generator. `rays`: a Plücker embedding in the synthesis layers.
    `released-rays`: the embedding of the official Ray Conditioning code. `pose`: the camera label
    in the mapping network. `none`: unconditional."""
    z_dim: ChannelCount = 512
    """Dimension of the input latent z."""
    w_dim: ChannelCount = 512
    """Dimension of the intermediate latent w."""
    mapping_width: ChannelCount | None = None
    """Width of the mapping network's hidden layers. `null` uses `w_dim`."""

    @property
    def ray_channels(self) -> int:
        """Number of channels that ray conditioning adds to a synthesis layer's input."""
        return RAY_CHANNELS if self.conditioning in ("rays", "released-rays") else 0


class StyleGAN2Config(StyleGANConfig):
    """A StyleGAN2 generator (Karras et al. 2020)."""

    family: Literal["stylegan2"] = "stylegan2"
    """Identifies the architecture."""
    noise: StrictBool = True
    """Whether synthesis layers add per-pixel noise."""
    reframe_at: StrictInt | None = None
    """With `rays` conditioning, blocks up to this resolution render an upright view, and their
    features are then warped by the camera's zoom, shift and roll, which are learned very slowly
    from the rays alone. `null` disables the warp."""

    @model_validator(mode="after")
    def _check_reframe_at(self) -> Self:
        if self.reframe_at is not None:
            _check_resolution("reframe_at", self.reframe_at)
        return self


class StyleGAN3Config(StyleGANConfig):
    """An alias-free StyleGAN3 generator (Karras et al. 2021)."""

    family: Literal["stylegan3"] = "stylegan3"
    """Identifies the architecture."""
    mapping_layers: StrictInt = Field(default=2, ge=1, le=64)
    """Number of layers in the mapping network."""
    layers: StrictInt = Field(default=14, ge=3, le=32)
    """Number of synthesis layers, excluding the Fourier features and the ToRGB layer."""
    radial: StrictBool = False
    """Selects StyleGAN3-R, with 1 x 1 kernels and radially symmetric filters, over StyleGAN3-T."""

    @model_validator(mode="after")
    def _check_layers(self) -> Self:
        if self.size < MIN_STYLEGAN3_RESOLUTION:
            raise InvalidInputError(
                f"size must be at least {MIN_STYLEGAN3_RESOLUTION} for StyleGAN3, got {self.size}"
            )
        if self.widths and len(self.widths) != self.layers:
            raise InvalidInputError(
                f"widths must have {self.layers} entries, one per layer, got {list(self.widths)}"
            )
        return self


class StyleGANDiscriminatorConfig(BackboneConfig):
    """StyleGAN2's residual discriminator, with projection conditioning."""

    family: Literal["stylegan"] = "stylegan"
    """Identifies the architecture."""
    label_size: StrictInt = Field(default=CAMERA_LABEL_SIZE, ge=0, le=CAMERA_LABEL_SIZE)
    """Dimension of the conditioning label: 25 for the camera, 0 for none."""
    group_size: StrictInt | None = Field(default=4, gt=0)
    """Group size of the minibatch standard deviation layer. `null` uses the whole batch."""
    pose_head: StrictBool = False
    """Adds a head that regresses the view direction, with which the generator learns to follow the
    camera sooner."""


class RadianceFieldConfig(Config):
    """The latent codes and volume rendering of a radiance field. The defaults are GRAF's."""

    size: StrictInt = Field(default=64, ge=4, le=4096)
    """Training resolution in pixels, which is also the default for rendering."""
    shape_dim: StrictInt = Field(default=128, gt=0)
    """Dimension of the shape code."""
    appearance_dim: StrictInt = Field(default=128, gt=0)
    """Dimension of the appearance code."""
    near: float = Field(default=7.5, ge=0)
    """Depth of the near plane, in world units, for a camera at the rig's largest radius."""
    far: float = 12.5
    """Depth of the far plane, in world units, for a camera at the rig's largest radius."""
    samples: StrictInt = Field(default=64, ge=2, le=1024)
    """Number of samples per ray."""
    background: Literal["white", "black", "backdrop"] = "white"
    """Color behind the field. `backdrop` makes the last sample of each ray opaque."""
    density: Literal["relu", "softplus"] = "relu"
    """Density activation. `relu` has an infinite last interval, as in GRAF. `softplus` never has a
    zero gradient, so a field that has become empty can recover."""

    @model_validator(mode="after")
    def _check_depth_range(self) -> Self:
        if self.near >= self.far:
            raise InvalidInputError(f"near must be less than far ({self.far}), got {self.near}")
        return self

    @property
    def z_dim(self) -> int:
        """Dimension of z, which is the shape code followed by the appearance code."""
        return self.shape_dim + self.appearance_dim


class GRAFConfig(RadianceFieldConfig):
    """GRAF's conditional NeRF (Schwarz et al. 2020)."""

    family: Literal["graf"] = "graf"
    """Identifies the architecture."""
    depth: StrictInt = Field(default=8, ge=1, le=64)
    """Number of layers in the MLP's trunk."""
    width: StrictInt = Field(default=256, ge=2)
    """Hidden width of the MLP."""
    position_octaves: OctaveCount = 10
    """Number of frequencies in the positional encoding of points."""
    direction_octaves: OctaveCount | None = 4
    """Number of frequencies in the positional encoding of view directions. `null` makes color
    independent of the direction."""


class TriplaneConfig(RadianceFieldConfig):
    """A tri-plane radiance field (Chan et al. 2022) with a StyleGAN2 backbone."""

    family: Literal["triplane"] = "triplane"
    """Identifies the architecture."""
    density: Literal["relu", "softplus"] = "softplus"
    """Density activation. `relu` has an infinite last interval, as in GRAF. `softplus` never has a
    zero gradient, so a field that has become empty can recover."""
    extent: float = Field(default=2.5, gt=0)
    """Half the side of the cube that the planes span, in world units."""
    plane_size: StrictInt = 128
    """Resolution of each feature plane, a power of two from 8 to 4096."""
    symmetric: StrictBool = False
    """Makes each subject mirror-symmetric about the plane of the rig's `up` and `front`."""
    plane_channels: StrictInt = Field(default=16, gt=0)
    """Number of channels in each feature plane."""
    backbone_gain: float = 0.15
    """Scale of the backbone's per-sample planes, which are added to learned shared planes."""
    ball_density: float = 4.0
    """Density of the ball that the field is initialized to."""
    ball_setback: float = 0.0
    """Offset of that ball behind the rig's center, where aligned heads have their face."""
    channel_base: StrictInt = 16384
    """Channel count multiplier: a backbone block has `channel_base / resolution` channels."""
    channel_max: StrictInt = 256
    """Maximum number of channels in a backbone layer."""
    w_dim: StrictInt = 256
    """Dimension of the backbone's intermediate latent w."""
    width: StrictInt = Field(default=64, gt=0)
    """Hidden width of the decoder MLP."""

    @model_validator(mode="after")
    def _check_plane_size(self) -> Self:
        _check_resolution("plane_size", self.plane_size)
        return self


class PatchDiscriminatorConfig(Config):
    """GRAF's patch discriminator, with spectral normalization."""

    family: Literal["patch"] = "patch"
    """Identifies the architecture."""
    size: StrictInt = 32
    """Patch resolution in pixels: 16, 32, 64 or 128."""
    width: StrictInt = Field(default=64, ge=2)
    """Base channel count. The last hidden layer has eight times as many."""
    instance_norm: StrictBool = True
    """Applies instance normalization as GRAF does, which discards each patch's mean color."""
    label_size: StrictInt = 0
    """Dimension of the conditioning label: 3 for the patch's scale and offset, 0 for none."""

    @model_validator(mode="after")
    def _check_sizes(self) -> Self:
        if self.size not in PATCH_RESOLUTIONS:
            raise InvalidInputError(f"size must be one of {PATCH_RESOLUTIONS}, got {self.size}")
        if self.label_size not in (0, PATCH_LABEL_SIZE):
            raise InvalidInputError(
                f"label_size must be 0 or {PATCH_LABEL_SIZE}, got {self.label_size}"
            )
        return self


AnyGeneratorConfig = Annotated[
    StyleGAN2Config | StyleGAN3Config | GRAFConfig | TriplaneConfig, Field(discriminator="family")
]
AnyDiscriminatorConfig = Annotated[
    StyleGANDiscriminatorConfig | PatchDiscriminatorConfig, Field(discriminator="family")
]
