"""Generators and discriminators, built from their configurations."""

from rayshift.config.imported_models import LoadableGeneratorConfig
from rayshift.config.models import AnyDiscriminatorConfig
from rayshift.core import Generator, Rig
from rayshift.models.eg3d.generator import EG3D
from rayshift.models.gmpi import GMPI
from rayshift.models.radiance.discriminator import PatchDiscriminator
from rayshift.models.radiance.graf import GRAF
from rayshift.models.radiance.triplane import Triplane
from rayshift.models.stylegan.discriminator import Discriminator
from rayshift.models.stylegan.generator import StyleGAN

AnyDiscriminator = Discriminator | PatchDiscriminator


def build_generator(config: LoadableGeneratorConfig, rig: Rig) -> Generator:
    """Create a randomly initialized generator of the family that `config` names."""
    if config.family == "graf":
        return GRAF(config, rig)
    if config.family == "triplane":
        return Triplane(config, rig)
    if config.family == "eg3d":
        return EG3D(config, rig)
    if config.family == "gmpi":
        return GMPI(config, rig)
    return StyleGAN(config, rig)


def build_discriminator(config: AnyDiscriminatorConfig) -> AnyDiscriminator:
    """Create a randomly initialized discriminator of the family that `config` names."""
    return PatchDiscriminator(config) if config.family == "patch" else Discriminator(config)
