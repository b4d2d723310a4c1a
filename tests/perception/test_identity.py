import math

import pytest
import torch

from rayshift.errors import InvalidInputError
from rayshift.perception.identity import (
    CROP_RESOLUTION,
    TEMPLATE_LANDMARKS,
    FaceEmbedder,
    fit_template_box,
)


def test_fit_template_box_recovers_similarity_transform():
    cos, sin = math.cos(0.3), math.sin(0.3)
    template = torch.tensor(TEMPLATE_LANDMARKS) / CROP_RESOLUTION - 0.5
    landmarks = 80 * template @ torch.tensor([[cos, sin], [-sin, cos]]) + torch.tensor([200, 150])
    box = fit_template_box(landmarks)
    assert (box.x, box.y, box.side, box.angle) == pytest.approx((200, 150, 80, 0.3), abs=1e-3)


def test_face_embedder_rejects_invalid_file(tmp_path):
    pytest.importorskip("onnxruntime")
    (tmp_path / "network.onnx").write_text("plain text")
    with pytest.raises(InvalidInputError, match=r"network\.onnx"):
        FaceEmbedder(tmp_path / "network.onnx")
