"""The CUDA implementation of `upfirdn2d`: one Triton kernel that accumulates in float32."""

import math

import torch
import triton
import triton.language as tl
from torch import Tensor

OUTPUTS_PER_PROGRAM = 2048
MAX_BLOCK_CHANNELS = 64
MAX_VECTOR_WIDTH = 8


@torch.library.custom_op("rayshift::upfirdn2d_triton", mutates_args=())
def upfirdn2d_triton(
    x: Tensor,
    kernel: Tensor,
    output_size: list[int],
    pad_before: list[int],
    up: list[int],
    down: list[int],
) -> Tensor:
    """Upsample, pad, filter and downsample in one pass.

    Args:
        x: CUDA images [N, C, H, W].
        kernel: Filter [K_y, K_x].
        output_size: (H_out, W_out).
        pad_before: Zeros (top, left) before the upsampled image.
        up: Upsampling factors (vertical, horizontal).
        down: Downsampling factors (vertical, horizontal).

    Returns:
        Images [N, C, H_out, W_out], in channels-last memory format.
    """
    output = _allocate_output(x, kernel, output_size, pad_before, up, down)
    num_channels = x.shape[1]
    num_pixels = output.numel() // num_channels
    vector_width = math.gcd(num_channels, MAX_VECTOR_WIDTH)
    block_channels = min(triton.next_power_of_2(num_channels), MAX_BLOCK_CHANNELS)
    block_pixels = OUTPUTS_PER_PROGRAM // block_channels
    grid = (triton.cdiv(num_pixels, block_pixels) * triton.cdiv(num_channels, block_channels),)
    x, kernel = x.contiguous(memory_format=torch.channels_last), kernel.contiguous()
    sizes = (num_pixels, num_channels // vector_width, *x.shape[2:], *output_size, *pad_before)
    constants = (*kernel.shape, *up, *down, vector_width, block_pixels, block_channels)
    with torch.cuda.device_of(x):
        _upfirdn2d_kernel[grid](x, kernel, output, *sizes, *constants)
    return output


@upfirdn2d_triton.register_fake
def _allocate_output(
    x: Tensor,
    kernel: Tensor,
    output_size: list[int],
    pad_before: list[int],
    up: list[int],
    down: list[int],
) -> Tensor:
    shape = (*x.shape[:2], *output_size)
    return torch.empty(shape, dtype=x.dtype, device=x.device, memory_format=torch.channels_last)


# Specializing on the sizes (arguments 3 to 10) would compile the kernel again for each layer.
@triton.jit(do_not_specialize=range(3, 11))
def _upfirdn2d_kernel(
    input_ptr: tl.tensor,
    filter_ptr: tl.tensor,
    output_ptr: tl.tensor,
    num_pixels: tl.tensor,
    num_vectors: tl.tensor,
    in_height: tl.tensor,
    in_width: tl.tensor,
    out_height: tl.tensor,
    out_width: tl.tensor,
    pad_top: tl.tensor,
    pad_left: tl.tensor,
    TAPS_Y: tl.constexpr,
    TAPS_X: tl.constexpr,
    UP_Y: tl.constexpr,
    UP_X: tl.constexpr,
    DOWN_Y: tl.constexpr,
    DOWN_X: tl.constexpr,
    VECTOR_WIDTH: tl.constexpr,
    BLOCK_PIXELS: tl.constexpr,
    BLOCK_CHANNELS: tl.constexpr,
) -> None:
    # The product tells the compiler that loads of VECTOR_WIDTH channels are aligned.
    num_channels = num_vectors * VECTOR_WIDTH
    channel_blocks = tl.cdiv(num_channels, BLOCK_CHANNELS)
    program = tl.program_id(0)
    pixel = program // channel_blocks * BLOCK_PIXELS + tl.arange(0, BLOCK_PIXELS)[:, None]
    channel = program % channel_blocks * BLOCK_CHANNELS + tl.arange(0, BLOCK_CHANNELS)[None, :]
    output_mask = (pixel < num_pixels) & (channel < num_channels)
    image = pixel // (out_height * out_width)
    y = pixel // out_width % out_height * DOWN_Y - pad_top
    x = pixel % out_width * DOWN_X - pad_left
    # The first taps that fall on an input sample rather than on an inserted zero.
    first_y, first_x = (UP_Y - y % UP_Y) % UP_Y, (UP_X - x % UP_X) % UP_X
    y, x = (y + first_y) // UP_Y, (x + first_x) // UP_X
    accumulator = tl.zeros((BLOCK_PIXELS, BLOCK_CHANNELS), tl.float32)
    for i in range((TAPS_Y + UP_Y - 1) // UP_Y):
        tap_y = first_y + i * UP_Y
        row_mask = (y + i >= 0) & (y + i < in_height) & (tap_y < TAPS_Y)
        row_offset = (image * in_height + y + i).to(tl.int64) * in_width + x
        row_ptr = input_ptr + row_offset * num_channels + channel
        for j in tl.static_range((TAPS_X + UP_X - 1) // UP_X):
            tap_x = first_x + j * UP_X
            tap_mask = row_mask & (x + j >= 0) & (x + j < in_width) & (tap_x < TAPS_X)
            if UP_Y * UP_X == 1:
                weight = tl.load(filter_ptr + i * TAPS_X + j)
            else:
                weight = tl.load(filter_ptr + tap_y * TAPS_X + tap_x, tap_mask, 0.0)
            values = tl.load(row_ptr + j * num_channels, output_mask & tap_mask, 0.0)
            accumulator += weight * values.to(tl.float32)
    tl.store(output_ptr + pixel.to(tl.int64) * num_channels + channel, accumulator, output_mask)
