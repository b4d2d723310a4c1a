"""Camera-controlled image generation: Ray Conditioning and GRAF."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"

if TYPE_CHECKING:
    from rayshift.api.demo import demo as demo
    from rayshift.api.discriminators import create_discriminator as create_discriminator
    from rayshift.api.discriminators import load_discriminator as load_discriminator
    from rayshift.api.edit import edit as edit
    from rayshift.api.edit import edit_angles as edit_angles
    from rayshift.api.edit import faces as faces
    from rayshift.api.edit import invert as invert
    from rayshift.api.edit_directory import edit_folder as edit_folder
    from rayshift.api.edit_result import EditResult as EditResult
    from rayshift.api.edit_session import EditSession as EditSession
    from rayshift.api.evaluate import evaluate as evaluate
    from rayshift.api.export import export as export
    from rayshift.api.generate import generate as generate
    from rayshift.api.info import info as info
    from rayshift.api.models import convert as convert
    from rayshift.api.models import create as create
    from rayshift.api.models import load as load
    from rayshift.api.models import save as save
    from rayshift.api.prepare import prepare as prepare
    from rayshift.api.presets import presets as presets
    from rayshift.api.subjects import Subject as Subject
    from rayshift.api.train import dry_run as dry_run
    from rayshift.api.train import train as train
    from rayshift.config.inversion import InversionConfig as InversionConfig
    from rayshift.core import Camera as Camera
    from rayshift.core import Frame as Frame
    from rayshift.core import Generator as Generator
    from rayshift.core import RenderOptions as RenderOptions
    from rayshift.core import Rig as Rig
    from rayshift.core import seeded_z as seeded_z
    from rayshift.editing.turn import Turn as Turn
    from rayshift.editing.turn import TurnRefusedError as TurnRefusedError
    from rayshift.errors import InvalidInputError as InvalidInputError
    from rayshift.errors import MetricError as MetricError
    from rayshift.errors import NotApplicableError as NotApplicableError
    from rayshift.errors import RayshiftError as RayshiftError
    from rayshift.errors import ResourceUnavailableError as ResourceUnavailableError
    from rayshift.exporters.mesh import extract_mesh as extract_mesh
    from rayshift.runtime.accelerate import accelerate as accelerate
    from rayshift.training.hooks import GeneratorBatch as GeneratorBatch
    from rayshift.training.hooks import TrainingProgress as TrainingProgress
    from rayshift.training.losses import compute_discriminator_loss as compute_discriminator_loss
    from rayshift.training.losses import compute_generator_loss as compute_generator_loss
    from rayshift.training.losses import compute_path_lengths as compute_path_lengths
    from rayshift.training.losses import compute_r1_penalty as compute_r1_penalty

# Each name is imported on first use, so that `rayshift --help` does not import torch and
# `rayshift.load` does not import the training, metrics and editing packages.
_EXPORTS_BY_MODULE = {
    "api.demo": ["demo"],
    "api.discriminators": ["create_discriminator", "load_discriminator"],
    "api.edit": ["edit", "edit_angles", "faces", "invert"],
    "api.edit_directory": ["edit_folder"],
    "api.edit_result": ["EditResult"],
    "api.edit_session": ["EditSession"],
    "api.evaluate": ["evaluate"],
    "api.export": ["export"],
    "api.generate": ["generate"],
    "api.info": ["info"],
    "api.models": ["convert", "create", "load", "save"],
    "api.prepare": ["prepare"],
    "api.presets": ["presets"],
    "api.subjects": ["Subject"],
    "api.train": ["dry_run", "train"],
    "config.inversion": ["InversionConfig"],
    "core": ["Camera", "Frame", "Generator", "RenderOptions", "Rig", "seeded_z"],
    "editing.turn": ["Turn", "TurnRefusedError"],
    "errors": [
        "InvalidInputError",
        "MetricError",
        "NotApplicableError",
        "RayshiftError",
        "ResourceUnavailableError",
    ],
    "exporters.mesh": ["extract_mesh"],
    "runtime.accelerate": ["accelerate"],
    "training.hooks": ["GeneratorBatch", "TrainingProgress"],
    "training.losses": [
        "compute_discriminator_loss",
        "compute_generator_loss",
        "compute_path_lengths",
        "compute_r1_penalty",
    ],
}
_MODULE_BY_NAME = {name: module for module, names in _EXPORTS_BY_MODULE.items() for name in names}
__all__ = sorted(_MODULE_BY_NAME)


def __getattr__(name: str) -> Any:
    if name not in _MODULE_BY_NAME:
        raise AttributeError(f"module 'rayshift' has no attribute {name!r}")
    return getattr(import_module(f"rayshift.{_MODULE_BY_NAME[name]}"), name)


def __dir__() -> list[str]:
    return __all__
