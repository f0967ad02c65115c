"""Devices: where graphs run and kernels pool."""
