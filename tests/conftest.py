"""Fixtures that all tests share."""

import pytest
import torch
from pretrained import write_random_dinov2
from safetensors.torch import save_file

import rayshift
from rayshift.config.inversion import InversionConfig, use_default_inversion_config
from rayshift.perception import dinov2, resnet


@pytest.fixture(autouse=True)
def _deterministic_torch():
    torch.manual_seed(0)
    torch.set_num_threads(1)  # the test networks are too small to benefit from more


@pytest.fixture(scope="session")
def toy_cars_dataset(tmp_path_factory):
    """The path of a data set of 24 toy cars at 32 px, with cameras."""
    output_path = tmp_path_factory.mktemp("cars") / "cars.zip"
    return rayshift.prepare("toy-cars", output_path, size=32, count=24).path


@pytest.fixture(scope="session")
def _random_resnet_path(tmp_path_factory):
    """A file of random weights with the names and shapes of ResNet-18's."""
    conv_shapes, in_channels = {"conv1": (64, 3, 7, 7)}, 64
    for stage, channels in enumerate(resnet.STAGE_CHANNELS, start=1):
        conv_shapes[f"layer{stage}.0.conv1"] = (channels, in_channels, 3, 3)
        for name in ("0.conv2", "1.conv1", "1.conv2"):
            conv_shapes[f"layer{stage}.{name}"] = (channels, channels, 3, 3)
        if channels != in_channels:
            conv_shapes[f"layer{stage}.0.downsample.0"] = (channels, in_channels, 1, 1)
        in_channels = channels

    identity_norm = {"weight": 1.0, "bias": 0.0, "running_mean": 0.0, "running_var": 1.0}
    state_dict = {}
    for conv_name, shape in conv_shapes.items():
        state_dict[f"{conv_name}.weight"] = torch.nn.init.kaiming_normal_(torch.empty(shape))
        norm_name = conv_name.replace("conv", "bn").replace("downsample.0", "downsample.1")
        for key, value in identity_norm.items():
            state_dict[f"{norm_name}.{key}"] = torch.full(shape[:1], value)
    path = tmp_path_factory.mktemp("resnet") / "model.safetensors"
    save_file(state_dict, path)
    return path


@pytest.fixture(scope="session")
def _random_dinov2_path(tmp_path_factory):
    return write_random_dinov2(tmp_path_factory.mktemp("dinov2") / "model.safetensors")


@pytest.fixture(autouse=True)
def _no_backbone_download(_random_resnet_path, _random_dinov2_path, monkeypatch):
    monkeypatch.setattr(resnet, "RESNET18_WEIGHTS", _random_resnet_path)
    monkeypatch.setattr(dinov2, "DINOV2_WEIGHTS", _random_dinov2_path)


@pytest.fixture
def short_inversion():
    """Make the default inversion take two steps per stage."""
    with use_default_inversion_config(InversionConfig(pivot_steps=2, tuning_steps=2)):
        yield


@pytest.fixture
def full_generator_share(monkeypatch):
    """Make every turn of a head fit the 64 px model, and blend it in as if it were a good one."""
    from rayshift.editing import generator_view

    monkeypatch.setattr(generator_view, "SHARE_RESOLUTIONS", (8, 16))
    monkeypatch.setattr(generator_view, "SHARE_GUESSED_FRACTIONS", (-2, -1))
    monkeypatch.setattr(generator_view, "SHARE_AGREEMENTS", (-2, -1))


@pytest.fixture
def _invoke_cli(capsys, tmp_path, monkeypatch):
    """A function that runs a command in `tmp_path` and returns its exit status and output."""
    from rayshift import cli  # here, so that tests of the library do not depend on the CLI

    monkeypatch.chdir(tmp_path)

    def invoke(arguments):
        capsys.readouterr()
        status = cli.run_cli([str(argument) for argument in arguments])
        return status, capsys.readouterr()

    return invoke


@pytest.fixture
def run_cli(_invoke_cli):
    """A function that runs a command in `tmp_path`, asserts success, and returns its stdout."""

    def run(*arguments):
        status, captured = _invoke_cli(arguments)
        assert status == 0, captured.err
        return captured.out

    return run


@pytest.fixture
def run_failing_cli(_invoke_cli):
    """A function that runs a command in `tmp_path`, asserts failure, and returns its error line."""

    def run(*arguments):
        status, captured = _invoke_cli(arguments)
        assert status != 0
        (line,) = (line for line in captured.err.splitlines() if not line.startswith("device: "))
        assert line.startswith("error: ")
        assert not captured.out
        return line

    return run
