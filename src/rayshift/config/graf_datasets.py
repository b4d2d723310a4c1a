"""The data sets of the GRAF paper, as its presets and its published checkpoints assume them."""

from dataclasses import dataclass
from typing import Literal

from rayshift.core.rig import Range, Rig, create_graf_rig


@dataclass(frozen=True, kw_only=True)
class GRAFDatasetConfig:
    """The pose prior and rendering settings of one data set. Angles are in degrees."""

    resolutions: tuple[int, ...]  # at which the paper trains
    fov: float
    radius: Range
    azimuth_span: float
    pitch: Range
    background: Literal["white", "black"]
    view_dependent: bool = True  # whether color depends on the view direction

    @property
    def rig(self) -> Rig:
        return create_graf_rig(self.fov, self.radius, (0, self.azimuth_span), self.pitch)


GRAF_DATASETS = {
    "carla": GRAFDatasetConfig(
        resolutions=(64, 128, 256, 512),
        fov=30,
        radius=(10, 10),
        azimuth_span=360,
        pitch=(5, 90),
        background="white",
    ),
    "chairs": GRAFDatasetConfig(
        resolutions=(64,),
        fov=30,
        radius=(10, 10),
        azimuth_span=360,
        pitch=(0, 90),
        background="white",
    ),
    "celeba": GRAFDatasetConfig(
        resolutions=(64, 128),
        fov=10,
        radius=(9.5, 10.5),
        azimuth_span=90,
        pitch=(5, 20),
        background="black",
    ),
    "celebahq": GRAFDatasetConfig(
        resolutions=(256, 512),
        fov=10,
        radius=(9.5, 10.5),
        azimuth_span=90,
        pitch=(5, 20),
        background="black",
    ),
    "cats": GRAFDatasetConfig(
        resolutions=(64,),
        fov=10,
        radius=(10, 10),
        azimuth_span=70,
        pitch=(5, 20),
        background="black",
    ),
    "birds": GRAFDatasetConfig(
        resolutions=(64,),
        fov=30,
        radius=(9, 11),
        azimuth_span=360,
        pitch=(-5, 30),
        background="white",
        view_dependent=False,
    ),
}
