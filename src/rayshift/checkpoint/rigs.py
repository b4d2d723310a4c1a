"""The rigs that are assumed for StyleGAN checkpoints, which record no cameras."""

import re
from dataclasses import replace
from itertools import product
from typing import Literal

from rayshift.core import ModelCard, Rig
from rayshift.core.rig import EG3D_FACE_RIG, SRN_CAR_RIG

RigName = Literal["faces", "cats", "cars"]

DEFAULT_RIG_NAME: RigName = "faces"
RIGS: dict[RigName, Rig] = {
    "faces": EG3D_FACE_RIG,
    "cats": replace(EG3D_FACE_RIG, crop=None),
    "cars": SRN_CAR_RIG,
}
# Patterns of a whole word, in order of precedence: fine-tuning usually starts from faces. They
# match "srncars" and "afhqcat", but not "cartoon", "oscar" or "concat".
WORD_PATTERNS: dict[RigName, str] = {
    "cars": r"(srn|shapenet|lsun|comp|stanford|toy)?cars?(train|test|val|v)?",
    "cats": r"afhq.*|(lsun)?(cat|dog)s?(faces?|v)?",
    "faces": r"ffhq.*|celeba.*|(met)?faces?",
}


def infer_rig_name(card: ModelCard) -> RigName | None:
    """Infer the rig from the file's name, or else from its data set's. None if neither tells."""
    for name, rig_name in product((card.source, card.data), WORD_PATTERNS):
        words = re.findall(r"[A-Z]?[a-z]+", name)  # splits camel case
        words += re.findall(r"[A-Za-z]+", name)
        if any(re.fullmatch(WORD_PATTERNS[rig_name], word.lower()) for word in words):
            return rig_name
    return None
