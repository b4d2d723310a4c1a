"""Reconstruction quality of inverted real images, and the quality of their novel views."""

from collections.abc import Callable, Iterator

import torch
from torch import Tensor

from rayshift.core import Camera
from rayshift.editing.aligned import invert_aligned
from rayshift.editing.inversion import get_inversion_resolution
from rayshift.errors import NotApplicableError
from rayshift.media.images import normalize_uint8, pil_to_tensor, quantize
from rayshift.metrics.bootstrap import Estimate
from rayshift.metrics.context import EvaluationContext, MetricResult
from rayshift.metrics.distances import estimate_frechet_distance, estimate_kid, psnr, ssim
from rayshift.metrics.distribution import describe_extractor
from rayshift.metrics.faces import compute_embeddings, compute_identity_similarity
from rayshift.perception.features import FeatureExtractor
from rayshift.perception.lpips import LPIPS

SAMPLES_PER_IMAGE = 250  # one image is inverted for this many of `config.num_samples`
MIN_IMAGES = 2  # KID needs a pair
MAX_IMAGES = 100  # the image count of the Ray Conditioning paper


def compute_inversion_metrics(context: EvaluationContext) -> Iterator[MetricResult]:
    """Invert real images, and compare them with their reconstructions and novel views.

    A metric whose network is unavailable is skipped without affecting the others.
    """
    reals, reconstructions, novel_views = _invert_real_images(context)
    metadata = context.get_metadata(
        len(reals), size=reals.shape[-1], method="the default inversion of aligned images"
    )
    del metadata["truncation"]

    def compare_pairs(compute_distance: Callable[[Tensor, Tensor], Tensor | float]) -> Estimate:
        distances = map(compute_distance, reals.split(1), reconstructions.split(1), strict=True)
        return Estimate.from_mean(torch.tensor([float(distance) for distance in distances]))

    yield MetricResult("inversion_psnr", compare_pairs(psnr), metadata)
    yield MetricResult("inversion_ssim", compare_pairs(ssim), metadata)

    with context.skip_on_error("inversion_lpips"):
        device = context.distributed.device
        lpips = LPIPS(device)
        distance = compare_pairs(lambda real, fake: lpips(real.to(device), fake.to(device)))
        yield MetricResult("inversion_lpips", distance, metadata | {"network": "LPIPS-VGG"})

    def extract_features(extractor: FeatureExtractor) -> list[Tensor]:
        batch_size = context.config.batch_size
        return [
            torch.cat(list(map(extractor.extract_features, quantize(images).split(batch_size))))
            for images in (reals, novel_views)
        ]

    with context.skip_on_error("new_view_fid", "new_view_kid"):
        extractor = context.networks.inception
        features, names = extract_features(extractor), extractor.metric_names
        protocol = metadata | describe_extractor(context, extractor)
        distance = estimate_frechet_distance(*features)
        yield MetricResult(f"new_view_{names.frechet_distance}", distance, protocol)
        yield MetricResult(
            f"new_view_{names.kid}", estimate_kid(features[0], features[1]), protocol
        )

    with context.skip_on_error("new_view_dino_kid"):
        extractor = context.networks.dino
        real_features, novel_features = extract_features(extractor)
        protocol = metadata | describe_extractor(context, extractor)
        kid = estimate_kid(real_features, novel_features)
        yield MetricResult("new_view_dino_kid", kid, protocol)

    if context.model.rig.crop is None:  # not a face model
        return
    comparisons = {"inversion_identity": reconstructions, "new_view_identity": novel_views}
    real_embeddings = None
    for name, images in comparisons.items():
        with context.skip_on_error(name):
            embedder = context.networks.face_embedder
            if real_embeddings is None:
                real_embeddings = compute_embeddings(embedder, quantize(reals))
            embeddings = compute_embeddings(embedder, quantize(images))
            similarity = compute_identity_similarity(real_embeddings, embeddings)
            yield MetricResult(name, similarity.cosine, metadata | {"network": embedder.name})


def _invert_real_images(context: EvaluationContext) -> tuple[Tensor, ...]:
    """Return real images, reconstructions and novel views, each [N, 3, R, R] in [-1, 1]."""
    resolution = get_inversion_resolution(context.model)
    max_count = min(max(context.config.num_samples // SAMPLES_PER_IMAGE, MIN_IMAGES), MAX_IMAGES)
    dataset = context.require_dataset()
    samples = [
        (index, sample.image)
        for index in dataset.get_strided_indices(max_count)
        if (sample := dataset.try_load_sample(index, resolution)) is not None
    ]
    if len(samples) < MIN_IMAGES:
        raise NotApplicableError(
            f"at least {MIN_IMAGES} readable real images are required, got {len(samples)}"
        )
    novel_cameras = context.sample_cameras(len(samples), stream=1)

    def invert_sample(sample_indices: range) -> Tensor:
        (index,) = sample_indices
        dataset_index, real_image = samples[index]
        image = normalize_uint8(pil_to_tensor(real_image)[None])
        camera = None if context.dataset_cameras is None else context.dataset_cameras[dataset_index]
        inversion = invert_aligned(context.model, image, camera, "fast")
        cameras = Camera.cat([inversion.camera, novel_cameras[index]])
        views = inversion.model(inversion.latent, cameras, resolution).rgb
        return torch.cat([image, views.clamp(-1, 1).cpu()])

    triplets = context.map_batches(invert_sample, len(samples), "inverting", batch_size=1)
    return torch.stack(triplets, dim=1).unbind()
