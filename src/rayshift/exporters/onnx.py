"""Export of a generator as an ONNX graph."""

import logging
import warnings
from pathlib import Path

import torch
from torch import Tensor, nn

from rayshift.core import Camera, Generator, RenderOptions, seeded_z
from rayshift.errors import require_extra
from rayshift.files import write_bytes

EXAMPLE_YAWS = (-10, 0, 10)  # more than one, since torch.export specializes a dimension of size 1


class _TensorInterface(nn.Module):
    """A generator with only tensors as inputs and outputs, and no data-dependent checks."""

    def __init__(self, model: Generator, truncation: float) -> None:
        super().__init__()
        self.model, self.truncation = model, truncation

    def forward(self, z: Tensor, camera: Tensor) -> tuple[Tensor, ...]:
        latent = self.model.map_latent(z, self.truncation)
        cameras = Camera.from_label(camera, check=False)
        frame = self.model.render(latent, cameras, self.model.size, RenderOptions())
        return tuple(output for output in frame if output is not None)


def write_onnx(model: Generator, path: Path, truncation: float) -> None:
    """Write `model` as one float32 ONNX file with a dynamic batch size N.

    The inputs are `z` [N, z_dim] and the label `camera` [N, 25]. The outputs are `rgb`
    [N, 3, R, R] in about [-1, 1] and, for a model with geometry, `depth` and `opacity`
    [N, 1, R, R]. `truncation` is a constant of the graph.
    """
    with require_extra("onnx"):
        from onnxscript import optimizer
        from onnxscript.ir.passes.common import ClearMetadataAndDocStringPass

        from rayshift.exporters.onnx_operators import TRANSLATIONS

    network = _TensorInterface(model.copy_frozen().cpu(), truncation).eval()
    example_z = seeded_z(range(len(EXAMPLE_YAWS)), model.z_dim)
    example_labels = model.rig.camera(EXAMPLE_YAWS).label
    dynamic_batch = {0: torch.export.Dim("batch")}
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):
        program = torch.onnx.export(
            network,
            (example_z, example_labels),
            input_names=["z", "camera"],
            output_names=["rgb", "depth", "opacity"] if model.has_geometry else ["rgb"],
            dynamic_shapes=(dynamic_batch, dynamic_batch),
            custom_translation_table=TRANSLATIONS,
            optimize=False,
            verbose=False,
        )
    assert program is not None
    # Only constants are folded: the full optimizer removes `+ epsilon` as `+ 0`, which makes the
    # depth of an empty ray NaN.
    optimizer.fold_constants(program.model)
    optimizer.remove_unused_nodes(program.model)
    # The exporter records each node's stack trace, with the absolute paths of the source files.
    ClearMetadataAndDocStringPass()(program.model)
    program.model.metadata_props.update(model_license=model.card.licence, credit=model.card.credit)
    write_bytes(path, program.model_proto.SerializeToString())
