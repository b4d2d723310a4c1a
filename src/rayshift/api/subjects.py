"""Subjects: generators that were tuned to one image, in memory and in files."""

from dataclasses import dataclass, fields
from pathlib import Path

from PIL import Image

from rayshift import checkpoint
from rayshift.api.base_models import (
    HUB_PREFIX,
    LoadedModel,
    check_camera_control,
    find_base_model,
    load_base_model,
    record_model_path,
)
from rayshift.api.models import ModelSource
from rayshift.checkpoint.model_file import GeneratorHeader, load_generator_state
from rayshift.checkpoint.tensor_file import (
    check_tensor_output_path,
    open_tensor_file,
    write_tensor_file,
)
from rayshift.config.base import from_dict
from rayshift.core.hashing import hash_weights
from rayshift.editing.subject import (
    MAX_STORED_VALUES,
    InversionResult,
    decode_subject,
    encode_subject,
)
from rayshift.editing.turn import FaceTurn, Turn, check_trained_range
from rayshift.errors import InvalidInputError, NotApplicableError
from rayshift.files import PathLike, require_path
from rayshift.media.images import tensor_to_pil
from rayshift.ops.resample import resize_images
from rayshift.perception.crop_box import CropBox
from rayshift.progress import logger
from rayshift.runtime.device import resolve_device

MODEL_PREFIX = "model/"  # of the tensors of a subject that holds its whole generator


@dataclass(frozen=True)
class SubjectHeader:
    """The metadata of a subject file. The field names are stored keys."""

    base: str  # `LoadedModel.name` of the base model; in format 1 it can be an absolute path
    base_hash: str  # `hash_weights` of the base model
    square: CropBox | None  # crop box in the photo; None for an aligned image
    generator: GeneratorHeader | None = None  # given if the file holds the whole generator


@dataclass(frozen=True, eq=False, kw_only=True)
class Subject(InversionResult):
    """A person or object that a copy of a generator was tuned to reproduce.

    `rayshift.invert` creates one, and `subject.model(subject.latent, subject.camera)` renders it.

    Attributes:
        model: The tuned generator.
        latent: Its latent, with a batch of one.
        camera: The camera that reproduces the image.
        crop_box: The generator's frame in the photo, or None for an aligned image.
        base: The model that was tuned. After loading a file that holds its whole generator, it is
            that generator.
    """

    base: LoadedModel

    @classmethod
    def from_inversion(cls, result: InversionResult, base: LoadedModel) -> Subject:
        values = {field.name: getattr(result, field.name) for field in fields(InversionResult)}
        return cls(**values, base=base)

    @classmethod
    def load(
        cls, path: PathLike, model: ModelSource | LoadedModel | None = None, device: str = "auto"
    ) -> Subject:
        """Read a subject file.

        Args:
            path: A file written by `save`.
            model: The base model. It is needed only if the file refers to a large model that has
                moved, or was never in a file.
            device: Device to load the model on.
        """
        file_path = require_path(path)
        with open_tensor_file(file_path, "subject") as (header_fields, tensors):
            header = from_dict(SubjectHeader, header_fields)
            if header.generator is not None:
                if model is not None:
                    logger.info("%s holds its own generator, so `model` is not used", path)
                state = {
                    name.removeprefix(MODEL_PREFIX): tensor
                    for name, tensor in tensors.items()
                    if name.startswith(MODEL_PREFIX)
                }
                generator = load_generator_state(header.generator, state)
                base = LoadedModel(generator.to(resolve_device(device)), header.base, None, True)
            else:
                base = _load_recorded_base(header, file_path, model, device)
            return cls.from_inversion(decode_subject(tensors, base.generator, header.square), base)

    @property
    def angles(self) -> tuple[float, float]:
        """The yaw and pitch of `camera`, in degrees."""
        yaw, pitch = self.model.rig.get_angles(self.camera)
        return float(yaw), float(pitch)

    def save(self, path: PathLike) -> Path:
        """Write a .safetensors file, which holds no path.

        It holds the differences from a bundled, hub or large base model, in under 10 MB. It holds
        the whole generator if that is small, or comes from a training run, which may train on.
        """
        base, model = self.base, self.model
        output_path = check_tensor_output_path(path, "subject", base.path)
        base_hash, state = hash_weights(base.generator), model.state_dict()
        bundled = checkpoint.find_bundled_by_hash(base_hash)
        is_published = bundled is not None or base.name.startswith(HUB_PREFIX)
        is_small = sum(tensor.numel() for tensor in state.values()) <= MAX_STORED_VALUES
        if not is_published and (is_small or base.is_transient):
            tensors = encode_subject(self, model)
            tensors |= {MODEL_PREFIX + name: tensor.half() for name, tensor in state.items()}
            generator_header = GeneratorHeader(model.config, model.rig, model.card)
        else:
            tensors, generator_header = encode_subject(self, base.generator), None
            if not is_published and base.path is not None:
                record_model_path(base_hash, base.path)
        name = base.name if bundled is None else bundled.name
        header = SubjectHeader(name, base_hash, self.crop_box, generator_header)
        write_tensor_file(output_path, "subject", header, tensors)
        return output_path

    def render(
        self, turn: Turn | None = None, *, size: int | None = None, force: bool = False
    ) -> Image.Image:
        """Render the generator's own view of the subject. `render_view` returns a tensor.

        Args:
            turn: Movement of the camera. None renders the reconstruction.
            size: Height and width to resize the view to. None keeps the model's size.
            force: Whether to allow a turn beyond the model's trained range.
        """
        if size is not None and size < 1:
            raise InvalidInputError(f"size must be at least 1, got {size}")
        turn = turn or Turn()
        rotation, rig = turn.resolve_deltas(*self.angles), self.model.rig
        check_view_turn(self.base, turn)
        if not force:
            check_trained_range(rig, *self.angles, rotation)
        camera = rig.orbit_camera(self.camera, rotation.yaw, rotation.pitch)
        if rotation.roll:
            camera = camera.reframed(roll=rotation.roll)
        view = self.render_camera(camera, self.model.size)
        return tensor_to_pil(resize_images(view, size or view.shape[-1])[0])


def check_view_turn(base: LoadedModel, turn: Turn) -> None:
    """Refuse the parts of `turn` that the generator's own view cannot show."""
    model, rotation = base.generator, turn.resolve_deltas(0, 0)
    if any(rotation):
        check_camera_control(model)
    if rotation.roll and not (model.reframes or model.has_geometry):
        raise NotApplicableError("this model was not trained to roll its view")
    if FaceTurn(rotation, turn.gaze).redirects_gaze:
        raise NotApplicableError("gaze is for human faces in photos, not for the model's own view")


def _load_recorded_base(
    header: SubjectHeader, path: Path, model: ModelSource | LoadedModel | None, device: str
) -> LoadedModel:
    # A short name, such as "faces", may have passed to newer weights since the subject was made.
    is_same_family = isinstance(model, str) and model == header.base.partition("-")[0]
    if model is None or (is_same_family and model in checkpoint.BUNDLED_MODELS):
        model = find_base_model(header.base, header.base_hash, path)
    base = load_base_model(model, device)
    if hash_weights(base.generator) != header.base_hash:
        raise InvalidInputError(
            f"the subject was made with another model, {header.base}: the weights' hashes differ"
        )
    return base
