"""Compiles dense layers for a Rockchip NPU."""
