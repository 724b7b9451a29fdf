"""Inference on an NVIDIA GPU: CUDA graphs, and Triton kernels for the operations of a layer."""
