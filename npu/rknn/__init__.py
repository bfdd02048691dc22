"""The `rknn` target: the `cpu` target, with dense layers on a Rockchip NPU."""
