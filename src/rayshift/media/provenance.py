"""The statement, in an output's metadata, that a generative model made it."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from rayshift import __version__

if TYPE_CHECKING:
    from rayshift.core import ModelCard

SOFTWARE_NAME = f"Rayshift {__version__}"
SOURCE_TYPE_VOCABULARY = "http://cv.iptc.org/newscodes/digitalsourcetype/"


@dataclass(frozen=True)
class Provenance:
    """The origin of an image or video.

    Attributes:
        is_composite: Whether it derives from a photo, through an edit or a subject.
        licence: License of the model that rendered it.
        credit: Attribution that the license requires.
        description: Caption, such as the seeds and cameras.
        software: Name of the program that wrote it.
    """

    is_composite: bool
    licence: str = ""
    credit: str = ""
    description: str = ""
    software: str = SOFTWARE_NAME

    @classmethod
    def from_card(
        cls, card: ModelCard, is_subject: bool = False, description: str = ""
    ) -> Provenance:
        """Describe the output of the model that has `card`, or of a subject of that model."""
        return cls(is_subject, card.licence, card.credit, description)

    @property
    def source_type(self) -> str:
        """The URI of the IPTC digital source type."""
        if self.is_composite:
            return f"{SOURCE_TYPE_VOCABULARY}compositeWithTrainedAlgorithmicMedia"
        return f"{SOURCE_TYPE_VOCABULARY}trainedAlgorithmicMedia"


EDITED = Provenance(is_composite=True)
