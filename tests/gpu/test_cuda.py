"""CUDA-only code paths, compared with the CPU or with eager execution."""

import copy
import random
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from samples import (
    ASTRONAUT,
    FAMILIES,
    IMPORTED_MODELS,
    assert_close,
    create_perturbed_model,
    load_face_crop,
    load_imported_model,
    psnr,
)

import rayshift
from rayshift import seeded_z
from rayshift.ops.resample import get_binomial_filter, upfirdn2d
from rayshift.runtime import cuda_graphs

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
GPU = torch.device("cuda")


@pytest.fixture(autouse=True)
def _disable_tf32(monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)


@pytest.mark.parametrize("seed", range(12))
def test_upfirdn2d_triton_matches_cpu_through_double_backward(seed):
    rng = random.Random(seed)
    half_kernel = torch.rand(rng.randint(2, 5)) / 4
    kernel = torch.cat([half_kernel, half_kernel.flip(0)])
    kernel = torch.outer(kernel, kernel) if seed % 2 else kernel
    padding = rng.randint(-3, 9), rng.randint(-3, 9)
    up, down = rng.choice([1, 2, 4]), rng.choice([1, 2, 4])
    images = torch.randn(2, rng.choice([3, 24, 70]), 20, 23)

    def compute_derivatives(x):
        output = upfirdn2d(x.requires_grad_(), kernel.to(x.device), padding, up, down)
        (gradient,) = torch.autograd.grad(output.square().sum(), x, create_graph=True)
        return output, gradient, *torch.autograd.grad(gradient.square().sum(), x)

    gpu_results, cpu_results = compute_derivatives(images.to(GPU)), compute_derivatives(images)
    for actual, expected in zip(gpu_results, cpu_results, strict=True):
        assert_close(actual.cpu(), expected, 1e-4 * float(expected.detach().abs().max()))


def test_upfirdn2d_compiled_matches_eager_inside_cuda_graph():
    def filter_and_activate(x):
        return upfirdn2d(x, get_binomial_filter(x.device), (2, 1), up=2).add_(0.1).tanh()

    compiled = torch.compile(filter_and_activate, fullgraph=True, dynamic=False)

    def compute_gradient(x, function=compiled):
        x = x.detach().requires_grad_()
        return torch.autograd.grad(function(x).sum(), x)[0]

    runner = cuda_graphs.CudaGraphRunner()
    for _ in range(cuda_graphs.WARMUP_ITERATIONS + 2):
        x = torch.randn(2, 24, 20, 23, device=GPU)
        assert_close(runner(compute_gradient, x), compute_gradient(x, filter_and_activate))
    assert runner.graphs


def render_view(model, seed):
    latent = model.latent(seeded_z([seed, seed + 1], model.z_dim))
    return model(latent, model.rig.camera(3 * seed, 10)).rgb.detach()


@pytest.mark.parametrize("name", [*FAMILIES, *IMPORTED_MODELS])
def test_render_matches_cpu_with_and_without_cuda_graphs(name):
    cpu_model = create_perturbed_model(name) if name in FAMILIES else load_imported_model(name)
    gpu_model = copy.deepcopy(cpu_model).to(GPU)
    assert_close(render_view(gpu_model, 0).cpu(), render_view(cpu_model, 0), 1e-3)
    gpu_model.uses_cuda_graphs = True  # not yet the default of the imported architectures
    accelerated = rayshift.accelerate(gpu_model)
    with ThreadPoolExecutor(2) as executor:
        images = list(executor.map(lambda seed: render_view(accelerated, seed), range(6)))
    assert accelerated.render_runner.graphs
    for seed, image in enumerate(images):
        assert psnr(image.cpu().clamp(-1, 1), render_view(cpu_model, seed).clamp(-1, 1)) > 40
    assert psnr(render_view(copy.deepcopy(accelerated), 5), images[5]) > 60
    assert psnr(render_view(accelerated.cpu().to(GPU), 5), images[5]) > 60


@pytest.mark.parametrize(
    "arguments",
    [
        ("generate", "cars", "--out", "grid.png"),
        ("generate", "faces", "--zoom", "1.2", "--out", "grid.png"),
        ("edit", ASTRONAUT, "--yaw", "15", "--out", "edited.png"),
        ("edit", "head.png", "--aligned", "--model", "cats", "--yaw", "15", "--out", "edited.png"),
        ("invert", ASTRONAUT, "--out", "subject.safetensors"),
        ("export", "cars", "--out", "car.onnx"),
    ],
    ids=lambda arguments: f"{arguments[0]} {arguments[-1]}",
)
def test_cli_writes_output_on_cuda(run_cli, tmp_path, monkeypatch, arguments):
    monkeypatch.setenv("RAYSHIFT_DEVICE", "cuda")
    load_face_crop().save(tmp_path / "head.png")
    run_cli(*arguments)
    assert (tmp_path / arguments[-1]).stat().st_size > 1000
