"""Commands that convert, export, describe and serve trained models."""

from contextlib import suppress
from typing import Any

import click

from rayshift.cli.common import (
    device_option,
    json_option,
    overwrite_option,
    print_fields,
    print_json,
    print_line,
    truncation_option,
)


@click.command()
@click.argument("source")
@click.option("--out", required=True, help="The .safetensors file to write.")
@click.option(
    "--rig",
    type=click.Choice(["faces", "cats", "cars"]),
    help="The cameras to assume for a StyleGAN. "
    "By default, the name of the file or of its data set decides.",
)
@click.option("--half", is_flag=True, help="Store the weights in float16.")
@click.option(
    "--set",
    "assignments",
    multiple=True,
    metavar="KEY=VALUE",
    help="Change a rendering setting of the architecture, such as an EG3D's ray_size=64.",
)
def convert(assignments: tuple[str, ...], **options: Any) -> None:
    """Convert an official checkpoint to a model file.

    \b
    rayshift convert network-snapshot.pkl --out model.safetensors
    """
    from rayshift.api.models import convert
    from rayshift.config.yaml_io import parse_overrides

    print_line(convert(changes=parse_overrides(None, assignments), **options))


@click.command()
@click.argument("model")
@click.option(
    "--out",
    required=True,
    help="The output: a mesh (.glb, .ply or .obj), an .onnx file, or a directory for the Hub.",
)
@click.option("--seed", default=0, help="The seed of the sample whose mesh is extracted.")
@truncation_option
@click.option("--resolution", default=128, help="The grid resolution of marching cubes.")
@overwrite_option
@device_option
def export(**options: Any) -> None:
    """Export a model to ONNX or for the Hugging Face Hub, or extract a mesh.

    \b
    rayshift export runs/cars --seed 3 --out car.glb
    """
    from rayshift.api.export import export

    print_line(export(**options))


@click.command()
@click.argument("source", required=False)
@click.option("--out", "picture", help="Write a data set's samples and cameras to this image.")
@json_option
def info(as_json: bool, **options: Any) -> None:
    """Describe a model, a subject or a data set.

    Without SOURCE, list the licence of every weight file that Rayshift bundles or downloads.

    \b
    rayshift info faces
    """
    from rayshift.api.info import info

    (print_json if as_json else print_fields)(info(**options))


@click.command()
@click.argument("model", default="faces")
@click.option(
    "--folder",
    "directories",
    multiple=True,
    help="Also list the models and runs in this directory.",
)
@click.option(
    "--host", default="127.0.0.1", help="The address to bind. Any but loopback requires a token."
)
@click.option("--port", default=7860, type=click.IntRange(0, 65535), help="The port to listen on.")
@device_option
def studio(**options: Any) -> None:
    """Explore models, edit photos and monitor runs in a browser.

    \b
    rayshift studio --folder runs/
    """
    from rayshift.studio import serve

    with suppress(KeyboardInterrupt):
        serve(on_listen=print_line, **options)


COMMANDS = (convert, export, info, studio)
