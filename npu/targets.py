"""Finds a bundle's executor, importing no other runtime."""

import importlib

from boards.errors import UserError
from npu.bundle.reader import Bundle
from npu.executor import Executor, ExecutorOptions

EXECUTORS = {"openvino": ("npu.openvino.executor", "OpenVinoExecutor")}


def open_executor(bundle: Bundle, options: ExecutorOptions) -> Executor:
    target = bundle.manifest.target
    if target not in EXECUTORS:
        raise UserError(f"{bundle.folder} is for the target {target!r}; convert it again for {', '.join(EXECUTORS)}")
    module, name = EXECUTORS[target]
    executor: Executor = getattr(importlib.import_module(module), name)(bundle, options)
    return executor
