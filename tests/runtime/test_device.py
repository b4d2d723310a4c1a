"""Device selection and the detection of build tools."""

import logging
import sysconfig

import pytest
import torch

from rayshift.ops.toolchain import has_compiler, has_triton
from rayshift.runtime import device


@pytest.mark.parametrize(("has_cuda", "expected"), [(True, "cuda"), (False, "cpu")])
def test_resolve_device_auto_prefers_cuda_and_logs_once(monkeypatch, has_cuda, expected):
    messages = []
    monkeypatch.setattr(torch.cuda, "is_available", lambda: has_cuda)
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda: "Test GPU")
    monkeypatch.setattr(
        device, "_log_selected_device", device.cache(device._log_selected_device.__wrapped__)
    )
    monkeypatch.setattr(logging.getLogger("rayshift"), "info", lambda *args: messages.append(args))
    assert [device.resolve_device("auto").type for _ in range(2)] == [expected] * 2
    assert len(messages) == 1
    assert expected in messages[0][1]


def test_toolchain_is_unavailable_without_python_headers(monkeypatch, tmp_path):
    monkeypatch.setattr(sysconfig, "get_path", lambda _: str(tmp_path))
    assert not has_compiler()
    assert not has_triton()


@pytest.mark.parametrize(
    ("features", "expected"),
    [
        (["avx512_bf16", "sse4a"], torch.bfloat16),
        (["avx512_bf16", "amx_bf16"], torch.bfloat16),
        (["avx512_bf16"], torch.float32),
        (["sse4a"], torch.float32),
        ([], torch.float32),
    ],
)
def test_get_compute_dtype_selects_bfloat16_only_where_it_is_faster(
    monkeypatch, features, expected
):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: dict.fromkeys(features, True))
    assert device.get_compute_dtype(torch.device("cpu")) == expected
