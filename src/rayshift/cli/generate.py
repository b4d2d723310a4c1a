"""The `generate` and `demo` commands."""

from typing import Any

import click

from rayshift.cli.common import (
    device_option,
    overwrite_option,
    parse_floats,
    parse_seeds,
    print_line,
    truncation_option,
)


@click.command()
@click.argument("model")
@click.option(
    "--out",
    required=True,
    help="Write an image grid (such as .png), a video (.mp4 or .gif), or a directory (ending in /) "
    "with one image per view and the cameras.",
)
@click.option(
    "--seeds",
    type=parse_seeds,
    default="0-3",
    metavar="LIST",
    help="Sample the latents from these random seeds, such as 0-3,7.",
)
@click.option(
    "--yaw",
    type=parse_floats,
    metavar="LIST",
    help="Render from these yaw angles, in degrees. The default is five angles across the "
    "trained range, or 0 for a video or --mix.",
)
@click.option(
    "--pitch",
    type=parse_floats,
    metavar="LIST",
    help="Render from these pitch angles, in degrees. The default is 0, or a low angle in the "
    "trained range if that excludes 0.",
)
@click.option("--zoom", default=1.0, help="Multiply the focal length by this factor.")
@click.option(
    "--shift",
    type=parse_floats,
    default="0,0",
    metavar="X,Y",
    help="Move the frame right and down by these fractions of the image width.",
)
@click.option("--roll", default=0.0, help="Rotate the camera clockwise by this many degrees.")
@truncation_option
@click.option(
    "--truncation-cutoff",
    type=click.IntRange(min=0),
    help="Truncate only this many leading (coarse) styles. The default is all of them.",
)
@click.option(
    "--noise-mode",
    type=click.Choice(["const", "random", "none"]),
    default="const",
    help="Choose StyleGAN2's per-pixel noise: the stored maps, new maps for each image, or none.",
)
@click.option(
    "--size",
    type=int,
    help="Render at this resolution, in pixels. Only a model with geometry can differ from the "
    "resolution that it was trained at.",
)
@click.option(
    "--layer",
    type=click.Choice(["rgb", "depth", "opacity"]),
    default="rgb",
    help="Choose the output to render. Depth and opacity require a model with geometry.",
)
@click.option(
    "--mix",
    is_flag=True,
    help="Render a style mixing grid, which combines the coarse styles (or shape) of each seed "
    "with the fine styles (or appearance) of each other seed.",
)
@click.option(
    "--motion",
    type=click.Choice(["orbit", "rotation", "elevation", "walk"]),
    help="Choose the camera trajectory of a video, or walk to interpolate between the seeds. "
    "The default is orbit, or walk with --vary or a model that has no camera.",
)
@click.option(
    "--vary",
    help="Interpolate only this part of the latent in a walk: coarse or fine for a StyleGAN, "
    "shape or appearance for a radiance field.",
)
@click.option("--frames", default=90, help="Render this many video frames, at 30 per second.")
@overwrite_option
@device_option
def generate(**options: Any) -> None:
    """Generate images from chosen cameras.

    MODEL is a bundled model (faces, cats or cars), a model file, a run directory, an official
    checkpoint, hf://owner/repo/file, or a subject file from `rayshift invert`.

    \b
    rayshift generate faces --seeds 0-7 --yaw -30,0,30 --out sheet.png
    """
    from rayshift.api.generate import generate

    print_line(generate(**options))


@click.command()
@click.option("--out", default="rayshift-demo", help="Write the results to this directory.")
@overwrite_option
@device_option
def demo(**options: Any) -> None:
    """Generate faces, and turn the head in a sample photo.

    The model and the photo are bundled, so nothing is downloaded.

    \b
    rayshift demo --out demo
    """
    from rayshift.api.demo import demo

    for path in demo(**options):
        print_line(path)


COMMANDS = (demo, generate)
