"""The `prepare` command."""

from typing import Any

import click

from rayshift.cli.common import device_option, overwrite_option, print_line


@click.command()
@click.argument("source")
@click.option("--out", required=True, help="Write the data set to this .zip file.")
@click.option("--size", default=128, help="Resize the square images to this many pixels.")
@click.option(
    "--cameras",
    type=click.Choice(["keep", "faces", "learn", "none"]),
    default="keep",
    help="Choose where the cameras come from: keep copies those of the source, faces aligns each "
    "face and estimates its camera, learn trains a pose estimator on the images, and none stores "
    "no cameras.",
)
@click.option(
    "--crop",
    type=click.Choice(["ffhq", "eg3d"]),
    default="ffhq",
    help="With --cameras faces, align the faces as FFHQ or as EG3D does.",
)
@click.option(
    "--field",
    help="With --cameras learn, distill the pose estimator from this radiance field. "
    "Give a trained model, or a preset to train first.",
)
@click.option(
    "--kimg",
    default=60.0,
    help="With --cameras learn, train a radiance field preset on this many thousand images.",
)
@click.option(
    "--mirror",
    is_flag=True,
    help="Also store a horizontally flipped copy of each image, as the official code expects.",
)
@click.option("--every", default=10, help="Read one in this many frames of each video.")
@click.option("--count", default=10_000, help="Render this many toy cars.")
@click.option("--seed", default=0, help="Generate the toy cars from this random seed.")
@click.option("--geometry", is_flag=True, help="Also write the depth map and mesh of each toy car.")
@click.option(
    "--licence",
    default="",
    help="Record this license for the images, in place of the source's. "
    "Models trained on the data set inherit it.",
)
@click.option(
    "--credit",
    default="",
    help="Record this attribution for the images. Models trained on the data set inherit it.",
)
@device_option
@overwrite_option
def prepare(**options: Any) -> None:
    """Convert images or videos into a data set for training.

    SOURCE is a directory, a zip archive, a video file, or toy-cars for procedurally rendered
    cars. A sample grid, a camera plot and a list of skipped files are written next to the output.

    \b
    rayshift prepare photos/ --cameras faces --size 128 --out data.zip
    """
    from rayshift.api.prepare import prepare

    result = prepare(**options)
    print_line(f"{result.path}: {result.images} images, {len(result.skipped)} skipped")


COMMANDS = (prepare,)
