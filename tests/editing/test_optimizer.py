import pytest
import torch
from samples import assert_close, load_face_crop, psnr

import rayshift
from rayshift import InversionConfig
from rayshift.editing.inversion import Target, finetune_generator, get_inversion_options
from rayshift.editing.optimizer import InversionOptimizer
from rayshift.editing.shampoo import ShampooPreconditioner
from rayshift.media.images import normalize_uint8, pil_to_tensor


def test_inversion_optimizer_matches_adam_with_scaled_learning_rates():
    initial = torch.randn(2, 5, generator=torch.Generator().manual_seed(0))
    actual, expected = ([row.clone().requires_grad_() for row in initial] for _ in range(2))
    unused = torch.ones(3)
    optimizer = InversionOptimizer([*actual, unused], (0.8, 0.95), lr_scales=[1.0, 0.5, 1.0])
    groups = [{"params": [expected[0]], "lr": 0.1}, {"params": [expected[1]], "lr": 0.05}]
    reference = torch.optim.Adam(groups, betas=(0.8, 0.95))
    for _ in range(10):
        optimizer.step((actual[0] * actual[1]).sin().sum(), 0.1)
        reference.zero_grad()
        (expected[0] * expected[1]).sin().sum().backward()
        reference.step()
    torch.testing.assert_close(actual, expected)
    assert unused.tolist() == [1, 1, 1]


def test_finetune_generator_converges_faster_with_shampoo():
    base_model = rayshift.load("faces-64")
    latent, camera = base_model.mean_latent().detach(), base_model.rig.camera()
    image = normalize_uint8(pil_to_tensor(load_face_crop(base_model.size))[None])

    def measure_psnr(shampoo):
        model = base_model.copy_frozen()
        config = InversionConfig(tuning_steps=40, shampoo=shampoo)
        finetune_generator(model, latent, Target.from_images(image, camera), config)
        return psnr(model(latent, camera, options=get_inversion_options(model)).rgb, image)

    assert measure_psnr(shampoo=True) > measure_psnr(shampoo=False) + 2


@pytest.mark.parametrize("scale", [1e-8, 1, 1e6])
def test_shampoo_preconditioner_preserves_zero_and_rank_one_gradients(scale):
    gradient = torch.einsum("o,i,yx->oiyx", torch.randn(70), torch.randn(90), torch.randn(3, 3))
    preconditioner = ShampooPreconditioner(gradient)
    assert not preconditioner.precondition_gradient(torch.zeros_like(gradient)).any()
    direction = preconditioner.precondition_gradient(scale * gradient)
    assert_close(direction.square().mean(), 1)
    assert torch.cosine_similarity(direction.flatten(), gradient.flatten(), 0) > 0.99
