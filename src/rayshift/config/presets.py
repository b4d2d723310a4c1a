"""Named training configurations. Those named after a paper's data set follow that paper."""

import dataclasses
from collections.abc import Iterator
from typing import Any, NamedTuple

from rayshift.config.base import apply_overrides, make_unknown_name_error
from rayshift.config.graf_datasets import GRAF_DATASETS
from rayshift.config.models import (
    PATCH_LABEL_SIZE,
    GRAFConfig,
    PatchDiscriminatorConfig,
    StyleGAN2Config,
    StyleGAN3Config,
    StyleGANDiscriminatorConfig,
    TriplaneConfig,
)
from rayshift.config.training import (
    PoseLabelingConfig,
    RadianceObjectiveConfig,
    StyleGANObjectiveConfig,
    TrainingConfig,
)
from rayshift.core import Rig
from rayshift.core.rig import CARLA_RIG, EG3D_FACE_RIG, SRN_CAR_RIG, create_graf_rig

STYLEGAN3_OBJECTIVE = StyleGANObjectiveConfig(
    generator_rate=0.0025, style_mixing_prob=0, pl_weight=0
)
TRIPLANE_OBJECTIVE = RadianceObjectiveConfig(
    optimizer="adam",
    generator_rate=0.003,
    discriminator_rate=0.001,
    r1_weight=1,
    r1_interval=2,
    min_patch_scale=0.5,
    density_noise_steps=0,
    ema_rampup=0.05,
    reuse_fakes=True,
)
# For the papers' presets, which follow the papers, and for runs too short to warm up.
NO_WARMUP: dict[str, Any] = {"discriminator_warmup_kimg": 0, "generator_warmup_kimg": 0}


class _PaperExperiment(NamedTuple):
    """A data set of the Ray Conditioning paper, with the R1 weight of each architecture."""

    dataset: str
    size: int
    rig: Rig
    kimg: float
    stylegan2_gamma: float
    stylegan3_t_gamma: float
    stylegan3_r_gamma: float


_FFHQ_EXPERIMENT = _PaperExperiment(
    dataset="ffhq",
    size=512,
    rig=EG3D_FACE_RIG,
    kimg=1040,
    stylegan2_gamma=1.0,
    stylegan3_t_gamma=10.0,
    stylegan3_r_gamma=10.0,
)
_PAPER_EXPERIMENTS = (
    _FFHQ_EXPERIMENT,
    _FFHQ_EXPERIMENT._replace(size=1024),
    _PaperExperiment(
        dataset="afhq",
        size=512,
        rig=dataclasses.replace(EG3D_FACE_RIG, crop=None),
        kimg=1440,
        stylegan2_gamma=2.5,
        stylegan3_t_gamma=5.0,
        stylegan3_r_gamma=5.0,
    ),
    _PaperExperiment(
        dataset="cars",
        size=128,
        rig=SRN_CAR_RIG,
        kimg=13520,
        stylegan2_gamma=0.3,
        stylegan3_t_gamma=0.5,
        stylegan3_r_gamma=0.3,
    ),
)


def get_preset(name: str) -> TrainingConfig:
    """Return the preset called `name`, or raise `InvalidInputError` with the closest name."""
    if name not in PRESETS:
        raise make_unknown_name_error("preset", name, PRESETS)
    return PRESETS[name]


def _add_ablations(preset: TrainingConfig) -> Iterator[TrainingConfig]:
    """Yield a `raycond2-` preset, then its pose-conditioned and unconditional variants."""
    yield preset
    yield preset.replace(
        name=preset.name.replace("raycond2", "posecond"),
        generator=preset.generator.replace(conditioning="pose"),
    )
    yield preset.replace(
        name=preset.name.replace("raycond2", "stylegan2"),
        generator=preset.generator.replace(conditioning="none"),
        discriminator=preset.discriminator.replace(label_size=0, pose_head=False),
    )


def _build_ray_conditioning_presets() -> Iterator[TrainingConfig]:
    for experiment in _PAPER_EXPERIMENTS:
        size = experiment.size
        suffix = f"{experiment.dataset}-{size}"
        stylegan2 = TrainingConfig(
            name=f"raycond2-{suffix}",
            generator=StyleGAN2Config(size=size),
            discriminator=StyleGANDiscriminatorConfig(size=size),
            recipe=StyleGANObjectiveConfig(
                r1_gamma=experiment.stylegan2_gamma, new_channel_init="random"
            ),
            rig=experiment.rig,
            kimg=experiment.kimg,
            **NO_WARMUP,
        )
        yield from _add_ablations(stylegan2)
        objective = STYLEGAN3_OBJECTIVE.replace(new_channel_init="random")
        yield stylegan2.replace(
            name=f"raycond3-t-{suffix}",
            generator=StyleGAN3Config(size=size),
            recipe=objective.replace(r1_gamma=experiment.stylegan3_t_gamma),
        )
        yield stylegan2.replace(
            name=f"raycond3-r-{suffix}",
            generator=StyleGAN3Config(size=size, channel_base=65536, channel_max=1024, radial=True),
            recipe=objective.replace(r1_gamma=experiment.stylegan3_r_gamma, blur_fade_kimg=200),
        )


def _build_narrow_presets() -> Iterator[TrainingConfig]:
    """The paper's objectives on networks that a CPU can train, for speed comparisons."""
    stylegan2 = TrainingConfig(
        name="raycond2-narrow-64",
        generator=StyleGAN2Config(size=64, channel_base=4096, channel_max=256),
        discriminator=StyleGANDiscriminatorConfig(size=64, channel_base=4096, channel_max=256),
        recipe=StyleGANObjectiveConfig(r1_gamma=0.3),
        rig=Rig(),
        kimg=5000,
        batch=16,
    )
    yield stylegan2
    yield stylegan2.replace(
        name="raycond3-t-narrow-64",
        generator=StyleGAN3Config(size=64, channel_base=2048, channel_max=64),
        recipe=STYLEGAN3_OBJECTIVE.replace(r1_gamma=0.3),
        batch=8,
    )


def _build_face_preset(*, size: int, r1_gamma: float, kimg: float) -> TrainingConfig:
    backbone: dict[str, Any] = {
        "size": size,
        "channel_max": 128,
        "mapping_layers": 2,
        "clamp": None,
    }
    return TrainingConfig(
        name=f"raycond2-faces-{size}",
        generator=StyleGAN2Config(
            widths=(128, 128, 128, 64, 32, 32), z_dim=256, w_dim=256, reframe_at=32, **backbone
        ),
        discriminator=StyleGANDiscriminatorConfig(
            widths=(128, 128, 64, 32, 32, 32), pose_head=True, **backbone
        ),
        recipe=StyleGANObjectiveConfig(
            generator_rate=0.0025,
            discriminator_rate=0.0025,
            decay_start=0.7,
            r1_gamma=r1_gamma,
            pl_weight=0,
            style_mixing_prob=0.5,
            ema_kimg=5,
            reuse_fakes=True,
            critic_size=size * 3 // 2,
        ),
        rig=Rig(),
        kimg=kimg,
        batch=16,
        mirror=True,
        yaw_balance=0.5,
    )


def _build_face_presets() -> Iterator[TrainingConfig]:
    """The fastest to converge: for a CPU up to 64 px, and with wider networks for a GPU."""
    yield from _add_ablations(_build_face_preset(size=32, r1_gamma=0.1, kimg=176))
    yield from _add_ablations(_build_face_preset(size=64, r1_gamma=0.3, kimg=310))
    gpu_overrides = {
        "generator.widths": (256, 256, 128, 96, 48, 24),
        "discriminator.widths": (256, 256, 128, 128, 64, 32),
        "recipe.augment": "colour+crop",
        "recipe.ada_kimg": 200,
        "recipe.dino_size": 168,
        "recipe.ema_kimg": 20,
        "batch": 32,
    }
    preset = apply_overrides(_build_face_preset(size=128, r1_gamma=0.5, kimg=2000), gpu_overrides)
    yield from _add_ablations(preset)
    backbone = {"size": 256, "widths": (256, 256, 256, 256, 128, 64, 32)}
    overrides_at_256 = {
        "name": "raycond2-faces-256",
        "generator": backbone,
        "discriminator": backbone,
        "recipe.r1_gamma": 0.6,
        "compile": False,
    }
    yield from _add_ablations(apply_overrides(preset, overrides_at_256))


def _build_graf_presets() -> Iterator[TrainingConfig]:
    objectives = {
        "birds": RadianceObjectiveConfig(flip_patches=True),
        "celebahq": RadianceObjectiveConfig(min_patch_scale=0.125, patch_scale_anneal=0.0019),
    }
    for name, dataset in GRAF_DATASETS.items():
        for size in dataset.resolutions:
            yield TrainingConfig(
                name=f"graf-{name}-{size}",
                generator=GRAFConfig(
                    size=size,
                    background=dataset.background,
                    direction_octaves=4 if dataset.view_dependent else None,
                ),
                discriminator=PatchDiscriminatorConfig(),
                recipe=objectives.get(name, RadianceObjectiveConfig()),
                rig=dataset.rig,
                kimg=4000,
                batch=8,
                mirror=dataset.background == "black",
            )


def _build_small_graf_presets() -> Iterator[TrainingConfig]:
    """GRAF with a narrow MLP and short schedules, for objects on white on a CPU."""
    yield TrainingConfig(
        name="graf-objects-32",
        generator=GRAFConfig(
            size=32,
            shape_dim=32,
            appearance_dim=32,
            samples=24,
            depth=4,
            width=64,
            position_octaves=6,
            direction_octaves=None,
            density="softplus",
        ),
        discriminator=PatchDiscriminatorConfig(size=16, width=16),
        recipe=RadianceObjectiveConfig(
            min_patch_scale=0.5, patch_scale_anneal=0.05, density_noise_steps=1000, ema_rampup=0.05
        ),
        rig=CARLA_RIG,
        kimg=100,
        batch=8,
    )


def _build_triplane_presets() -> Iterator[TrainingConfig]:
    """For objects on white that are seen from all sides, and for heads that fill the frame."""
    for size in (32, 64, 128):
        scale = size // 32
        objects = TrainingConfig(
            name=f"triplane-objects-{size}",
            generator=TriplaneConfig(
                size=size,
                shape_dim=32 * scale,
                appearance_dim=32,
                samples=24 + 12 * (scale - 1),
                extent=2.2,
                plane_size=size,
                symmetric=True,
                plane_channels=4 * scale,
                channel_base=512 * scale**2,
                channel_max=32 * scale,
                w_dim=64 * scale,
                width=min(32 * scale, 64),
            ),
            discriminator=PatchDiscriminatorConfig(
                size=size // 2, width=16 * scale, instance_norm=False, label_size=PATCH_LABEL_SIZE
            ),
            recipe=TRIPLANE_OBJECTIVE.replace(patch_scale_anneal=0.05 / scale),
            rig=CARLA_RIG,
            kimg=100 * scale**2,
            batch=8,
        )
        yield _use_stylegan_discriminator(objects) if size == 128 else objects
        yield objects.replace(
            name=f"triplane-heads-{size}",
            generator=objects.generator.replace(
                near=9.3,
                far=11.3,
                extent=1.7,
                samples=16 * scale,
                background="backdrop",
                ball_density=24,
                ball_setback=0.5,
                backbone_gain=0.3,
            ),
            discriminator=objects.discriminator.replace(width=24 * scale),
            rig=create_graf_rig(fov=12, radius=(10, 10), azimuth=(0, 50), pitch=(-5, 15)),
            kimg=2 * objects.kimg,
            mirror=True,
        )


def _use_stylegan_discriminator(preset: TrainingConfig) -> TrainingConfig:
    """Switch to a StyleGAN2 patch discriminator, whose minibatch statistics keep samples varied."""
    patch_size, r1_gamma = 64, 0.3
    return preset.replace(
        generator=preset.generator.replace(samples=48),
        discriminator=StyleGANDiscriminatorConfig(
            size=patch_size,
            widths=(128, 128, 128, 64, 32),
            label_size=PATCH_LABEL_SIZE,
            mapping_layers=2,
            clamp=None,
        ),
        recipe=TRIPLANE_OBJECTIVE.replace(
            generator_rate=0.002,
            discriminator_rate=0.002,
            decay_start=0.5,
            halve_at=(),
            r1_weight=r1_gamma / 2 * patch_size**2,
            r1_interval=8,
            min_patch_scale=0.45,
            patch_scale_anneal=0,
            patch_scale_exponent=0.5,
            patch_offset_fraction=0.6,
            color_weight=10,
            ema_decay=0.9977,
        ),
        kimg=400,
        batch=16,
    )


def _build_tiny_presets() -> Iterator[TrainingConfig]:
    """A minimal network of each family, to try a command in seconds."""
    backbone: dict[str, Any] = {"size": 32, "channel_base": 256, "mapping_layers": 2}
    stylegan2 = TrainingConfig(
        name="raycond2-tiny",
        generator=StyleGAN2Config(channel_max=16, z_dim=32, w_dim=32, reframe_at=16, **backbone),
        discriminator=StyleGANDiscriminatorConfig(channel_max=16, pose_head=True, **backbone),
        recipe=StyleGANObjectiveConfig(r1_gamma=0.1, augment="colour+crop"),
        rig=Rig(),
        kimg=0.2,
        batch=8,
        mirror=True,
        cameras=PoseLabelingConfig(field="triplane-tiny", kimg=0.2, steps=20),
        inherit_source_size=True,
        **NO_WARMUP,
    )
    yield from _add_ablations(stylegan2)
    for name, radial in (
        ("raycond3-tiny", False),
        ("raycond3-t-tiny", False),
        ("raycond3-r-tiny", True),
    ):
        yield stylegan2.replace(
            name=name,
            generator=StyleGAN3Config(
                channel_max=8, z_dim=32, w_dim=32, layers=3, radial=radial, **backbone
            ),
            recipe=STYLEGAN3_OBJECTIVE.replace(r1_gamma=0.1),
            kimg=0.1,
        )
    field: dict[str, Any] = {"size": 32, "shape_dim": 8, "appearance_dim": 8, "samples": 12}
    graf = TrainingConfig(
        name="graf-tiny",
        generator=GRAFConfig(depth=2, width=32, position_octaves=4, density="softplus", **field),
        discriminator=PatchDiscriminatorConfig(size=16, width=4),
        recipe=RadianceObjectiveConfig(ema_rampup=0.05, reuse_fakes=True),
        rig=CARLA_RIG,
        kimg=0.2,
        batch=8,
        inherit_source_size=True,
        **NO_WARMUP,
    )
    yield graf
    yield graf.replace(
        name="triplane-tiny",
        generator=TriplaneConfig(
            plane_size=16, plane_channels=4, channel_max=16, w_dim=16, width=16, **field
        ),
        discriminator=graf.discriminator.replace(instance_norm=False, label_size=PATCH_LABEL_SIZE),
        recipe=TRIPLANE_OBJECTIVE,
    )


PRESETS = {
    preset.name: preset
    for preset in (
        *_build_tiny_presets(),
        *_build_face_presets(),
        *_build_ray_conditioning_presets(),
        *_build_narrow_presets(),
        *_build_small_graf_presets(),
        *_build_triplane_presets(),
        *_build_graf_presets(),
    )
}
