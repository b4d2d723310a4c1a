"""A model card (README.md) for the Hugging Face Hub."""

import re

import yaml

from rayshift.core import Generator, ModelCard

HUB_LICENSE_IDS = ("apache-2.0", "mit", "cc0-1.0", "cc-by-4.0", "cc-by-nc-4.0", "cc-by-nc-sa-4.0")


def format_model_card(model: Generator, card: ModelCard, sample_image_name: str) -> str:
    """Return Markdown with the Hub's YAML front matter, which links to `sample_image_name`."""
    rig = model.rig
    metadata = {
        "library_name": "rayshift",
        "pipeline_tag": "unconditional-image-generation",
        "license": _get_license_id(card.licence),
    }
    trained_range = "yaw {:.0f}° to {:.0f}°, pitch {:.0f}° to {:.0f}°".format(*rig.yaw, *rig.pitch)
    properties = {
        "Model": f"{model.config.family}, {model.size} px",
        "Cameras": trained_range if model.needs_camera else "none",
        "Data": card.data,
        "Training": f"{card.preset}, {card.kimg:g} kimg" if card.preset else "",
        "Started from": card.source,
        "Licence": card.licence,
        "Credit": card.credit,
    }
    rows = "\n".join(
        f"| {name} | {_escape_markdown(value)} |" for name, value in properties.items() if value
    )
    return (
        f"---\n{yaml.safe_dump(metadata)}---\n\n# A Rayshift model\n\n"
        f"![Samples]({sample_image_name})\n\n| | |\n|---|---|\n{rows}\n\n"
        "```sh\nrayshift generate hf://OWNER/REPO/model.safetensors --out sheet.png\n```\n"
    )


def _get_license_id(license_name: str) -> str:
    if not license_name:
        return "unknown"
    license_id = license_name.lower().replace(" ", "-")
    return license_id if license_id in HUB_LICENSE_IDS else "other"


def _escape_markdown(text: str) -> str:
    """Return `text` on one line, with Markdown, table and HTML syntax escaped."""
    return re.sub(r"[\\`*_\[\]<>|!&]", r"\\\g<0>", " ".join(text.split()))
