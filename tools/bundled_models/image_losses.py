"""The losses that fit a generator to coded images, as gradients with respect to its images."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from rayshift.perception.resnet import STAGE_CHANNELS, ResNetBackbone
from rayshift.training.feature_discriminator import DiscriminatorHead
from rayshift.training.losses import compute_discriminator_loss, compute_generator_loss

CROP_RESOLUTION = 96  # the networks see a random crop, which halves their cost
NORM_DECAY = 0.98
DISCRIMINATOR_RATE = 0.004
PATCH_DISCRIMINATOR_RATE = 0.0005
SSIM_CONSTANT = 0.06**2  # for values in [-1, 1]


def compute_pixel_loss(fakes: Tensor, reals: Tensor, weights: Tensor) -> Tensor:
    """Return L1 plus a structural dissimilarity, for images [N, 3, R, R] and weights [N, 1, r, r].

    The structural term is SSIM's contrast and structure factor of the luma, in 4 px blocks at two
    scales. Unlike L1, it is not minimized by blurring what is uncertain.
    """

    def compute_weighted_mean(errors: Tensor) -> Tensor:
        return (errors * F.interpolate(weights, errors.shape[2:], mode="area")).mean()

    loss = compute_weighted_mean((fakes - reals).abs())
    x, y = fakes.mean(1, keepdim=True), reals.mean(1, keepdim=True)
    for _ in range(2):
        moments = F.avg_pool2d(torch.cat([x, y, x * x + y * y, x * y], dim=1), 4, stride=2)
        mean_x, mean_y, power, product = moments.split(1, dim=1)
        covariance, variance = product - mean_x * mean_y, power - mean_x**2 - mean_y**2
        similarity = (2 * covariance + SSIM_CONSTANT) / (variance + SSIM_CONSTANT)
        loss = loss + 0.2 * compute_weighted_mean(1 - similarity)
        x, y = F.avg_pool2d(x, 2), F.avg_pool2d(y, 2)
    return loss


class DetailLoss(nn.Module):
    """Adds a perceptual loss and two adversarial losses to the pixel loss.

    Each is scaled so that its gradient has a fixed ratio to that of a reconstruction loss, as in
    VQGAN (Esser et al. 2021). The discriminators see only patches, so they cannot favor a subject.

    Args:
        feature_ratio: Gradient norm of the losses on ResNet-18's features, to the pixel loss's.
        head_ratio: Gradient norm of the heads on those features, to the perceptual loss's.
        patch_ratio: Gradient norm of the pixel discriminator, to the pixel loss's.
        stage_count: Stages of ResNet-18 that are used, from 1 to 3.
    """

    norms: Tensor

    def __init__(
        self, feature_ratio: float, head_ratio: float, patch_ratio: float, stage_count: int
    ) -> None:
        super().__init__()
        self.feature_ratio, self.head_ratio = feature_ratio, head_ratio
        self.patch_ratio = patch_ratio
        self.backbone = ResNetBackbone(torch.device("cpu"), torch.float32)
        self.backbone.stages = self.backbone.stages[:stage_count]
        self.heads = nn.ModuleList(map(DiscriminatorHead, STAGE_CHANNELS[:stage_count]))
        self.patch_discriminator = nn.Sequential(
            nn.Conv2d(3, 24, 4, stride=2),
            nn.LeakyReLU(0.2, inplace=True),
            nn.Conv2d(24, 48, 4, stride=2),
            nn.LeakyReLU(0.2, inplace=True),
            nn.Conv2d(48, 64, 3, stride=2),
            nn.LeakyReLU(0.2, inplace=True),
            nn.Conv2d(64, 1, 3),
        ).to(memory_format=torch.channels_last)
        groups = [
            {"params": self.heads.parameters(), "lr": DISCRIMINATOR_RATE},
            {"params": self.patch_discriminator.parameters(), "lr": PATCH_DISCRIMINATOR_RATE},
        ]
        self.optimizer = torch.optim.Adam(groups, betas=(0.0, 0.99), fused=True)
        self.register_buffer("norms", torch.zeros(3, 2))
        self.statistics: dict[str, float] = {}

    def compute_gradient(self, fakes: Tensor, reals: Tensor, weights: Tensor) -> Tensor:
        """Return the gradient for `fakes` [N, 3, R, R], and update the discriminators."""
        fakes = fakes.detach().requires_grad_()
        pixel_loss = compute_pixel_loss(fakes, reals, weights)
        (gradient,) = torch.autograd.grad(pixel_loss, fakes)
        margin = fakes.shape[-1] - CROP_RESOLUTION
        top, left = torch.randint(-margin // 4, margin * 5 // 4, (2,)).clamp(0, margin).tolist()
        window = ..., slice(top, top + CROP_RESOLUTION), slice(left, left + CROP_RESOLUTION)
        weights = F.interpolate(weights, fakes.shape[2:])[window]
        fakes = fakes.detach()[window].contiguous(memory_format=torch.channels_last)
        reals = reals[window].contiguous(memory_format=torch.channels_last)
        fakes.requires_grad_()
        feature_gradient = self._compute_feature_gradient(fakes, reals, weights)
        patch_loss = self._run_discriminator("patch", self.patch_discriminator, fakes, reals)
        (patch_gradient,) = torch.autograd.grad(patch_loss, fakes)
        reference = gradient[window]
        feature_scale = self.feature_ratio * self._match_norm(0, [feature_gradient], [reference])
        patch_scale = self.patch_ratio * self._match_norm(1, [patch_gradient], [reference])
        gradient[window] += feature_scale * feature_gradient + patch_scale * patch_gradient
        self.optimizer.step()
        self.optimizer.zero_grad()
        self.statistics["pixel"] = pixel_loss.item()
        return gradient

    def _compute_feature_gradient(self, fakes: Tensor, reals: Tensor, weights: Tensor) -> Tensor:
        features, real_features = self.backbone(fakes), self.backbone(reals)
        leaves = [stage.detach().requires_grad_() for stage in features]
        perceptual_loss = head_loss = torch.zeros([])
        for index, (fake, real) in enumerate(zip(leaves, real_features, strict=True)):
            distances = (F.normalize(fake, dim=1) - F.normalize(real, dim=1)).square().sum(1, True)
            stage_weights = F.interpolate(weights, fake.shape[2:], mode="area")
            perceptual_loss = perceptual_loss + (stage_weights * distances).mean()
            head_loss = head_loss + self._run_discriminator(
                f"head{index}", self.heads[index], fake, real
            )
        perceptual = torch.autograd.grad(perceptual_loss, leaves)
        adversarial = torch.autograd.grad(head_loss, leaves)
        scale = self.head_ratio * self._match_norm(2, adversarial, perceptual)
        sums = [x + scale * y for x, y in zip(perceptual, adversarial, strict=True)]
        self.statistics["perceptual"] = perceptual_loss.item()
        return torch.autograd.grad(features, fakes, sums)[0]

    def _run_discriminator(
        self, name: str, network: nn.Module, fakes: Tensor, reals: Tensor
    ) -> Tensor:
        """Accumulate the gradients of `network`, and return the generator's loss."""
        fake_logits = network(fakes)
        loss = compute_discriminator_loss(fake_logits, network(reals))
        loss.backward(inputs=list(network.parameters()), retain_graph=True)
        self.statistics[name] = loss.item()
        return compute_generator_loss(fake_logits)

    def _match_norm(self, index: int, gradients: list[Tensor], reference: list[Tensor]) -> Tensor:
        """Return the factor that gives `gradients` the average norm of `reference`."""
        norms = [nn.utils.get_total_norm(tensors) for tensors in (reference, gradients)]
        self.norms[index].lerp_(torch.stack(norms), 1 - NORM_DECAY)
        return self.norms[index, 0] / self.norms[index, 1]
