"""Triton kernels. Each gives the bits of a reference in plain PyTorch."""
