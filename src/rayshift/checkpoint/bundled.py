"""The registry of the generators that ship with Rayshift."""

from dataclasses import dataclass
from pathlib import Path

from rayshift.errors import ResourceUnavailableError
from rayshift.files import ASSETS_DIRECTORY

# Discriminators are needed only for fine-tuning, so they are in the checkout and not the wheel.
CHECKOUT_WEIGHTS_DIRECTORY = ASSETS_DIRECTORY.parents[2] / "weights"


@dataclass(frozen=True)
class BundledModel:
    """One file of bundled weights.

    Attributes:
        name: The permanent name of these weights, and the stem of their file.
        weights_hash: `hash_weights` of the generator, by which a subject identifies its base.
        has_discriminator: Whether the checkout has `weights/NAME-discriminator.safetensors`.
    """

    name: str
    weights_hash: str
    has_discriminator: bool = False

    @property
    def path(self) -> Path:
        return ASSETS_DIRECTORY / f"{self.name}.safetensors"

    @property
    def discriminator_name(self) -> str:
        return f"{self.name}-discriminator.safetensors"

    def find_discriminator_path(self) -> Path:
        """Return the discriminator's file, from the installed checkout or else `./weights`.

        Raises:
            ResourceUnavailableError: There is no such file.
        """
        if not self.has_discriminator:
            raise ResourceUnavailableError(f"the bundled model {self.name} has no discriminator")
        file_name = self.discriminator_name
        for directory in (CHECKOUT_WEIGHTS_DIRECTORY, Path("weights")):
            if (directory / file_name).is_file():
                return directory / file_name
        raise ResourceUnavailableError(
            f"the discriminator of {self.name} is not part of the installed package; pass "
            f"weights/{file_name} of the Rayshift checkout as --init-discriminator"
        )


# Users' subjects refer to these weights, so a row is never changed or removed. In each family,
# the last row also has the short name: "faces" is the last "faces-*".
BUNDLED_WEIGHTS = (
    BundledModel(
        "faces-64",
        "4ebe05c7a48c696a40c995774da54dd5c2645120c2e0bf5f53d8f565dfcf6847",
        has_discriminator=True,
    ),
    BundledModel("cats-64", "ec5bf77439aad70986a731d261781b199d4fd592c6eda9bc3e9341697a075d18"),
    BundledModel("cars-64", "0571328b4074bb56fbef41fc56baf3a2db35bba1afc28068bfbea36ae1ed0edd"),
    BundledModel("cars-128", "5e3f7e2f1e1337ca29015abb883b443eac1ed719fac1e5b2164a1578a45e598e"),
    BundledModel("faces-128", "13fa1b6d8f8a2e838fb073ce2a10c8ca075f7ec5693a8d817803a820ef3abc6a"),
    BundledModel("cats-128", "58266910198f909275b2aa713336a0300820642e9cb14fcebc9c131443d90474"),
)
DEFAULT_MODELS = {model.name.partition("-")[0]: model for model in BUNDLED_WEIGHTS}
BUNDLED_MODELS = DEFAULT_MODELS | {model.name: model for model in BUNDLED_WEIGHTS}


def find_bundled_by_hash(weights_hash: str) -> BundledModel | None:
    """Return the bundled model whose `hash_weights` is `weights_hash`, if there is one."""
    return next((model for model in BUNDLED_WEIGHTS if model.weights_hash == weights_hash), None)


def find_bundled_by_path(path: Path) -> BundledModel | None:
    """Return the bundled model that is stored at `path`, if there is one."""
    return next((model for model in BUNDLED_WEIGHTS if model.path == path), None)
