"""Devices, compute dtypes, distributed training, CUDA graphs and timing."""
