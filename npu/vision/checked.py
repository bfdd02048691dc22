"""Opens a bundle's encoder when the first picture comes, checks an accelerator, and falls back to the CPU."""

import importlib
import logging
import os
import weakref
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from common.errors import DeviceError, UserError
from npu.arrays import Bytes, Floats
from npu.bundle.reader import Bundle
from npu.executor import ExecutorOptions
from npu.targets import target_of
from npu.vision import golden
from npu.vision.encoder import Encoder, Steps, to_end
from npu.vision.inputs import grid_of, inputs_for, open_positions
from npu.vision.spec import FILE_PREFIX

log = logging.getLogger(__name__)


def open_encoder(bundle: Bundle, options: ExecutorOptions) -> Encoder:
    module, _, name = target_of(bundle).encoder.partition(":")
    encoder: Encoder = getattr(importlib.import_module(module), name)(bundle, options)
    return encoder


def check_encoder(bundle: Bundle, options: ExecutorOptions) -> golden.EncoderVerdict:
    """In the graph that the default budget uses, and with no fallback."""
    assert bundle.manifest.vision
    encoder = open_encoder(bundle, options)
    return to_end(golden.replay(bundle, encoder, encoder.graph_size(bundle.manifest.vision.spec.default_tokens)))


@dataclass(frozen=True)
class _HeldBundle(Bundle):
    """It keeps the encoder's files open, since the folder may be replaced or deleted before a picture comes."""

    descriptors: dict[str, int] = field(default_factory=dict)

    @classmethod
    def of(cls, bundle: Bundle) -> "_HeldBundle":
        held = cls(bundle.folder, bundle.manifest, bundle.identity)
        for name in (name for name in bundle.manifest.files if name.startswith(FILE_PREFIX)):
            held.descriptors[name] = os.open(bundle.file(name), os.O_RDONLY)
            weakref.finalize(held, os.close, held.descriptors[name])
        return held

    def file(self, name: str) -> Path:
        return Path(f"/proc/self/fd/{self.descriptors[name]}") if name in self.descriptors else super().file(name)


class CheckedEncoder:
    """An accelerator repeats the golden vectors in each of its graphs before that graph sees a picture."""

    def __init__(self, bundle: Bundle, options: ExecutorOptions) -> None:
        assert bundle.manifest.vision
        self.spec = bundle.manifest.vision.spec
        self.fault: str | None = None  # why the CPU encodes, and not the device that was asked for
        self._bundle, self._options = _HeldBundle.of(bundle), options
        self._encoder: Encoder | None = None
        self._checked_sizes: set[int | None] = set()

    def use_threads(self, count: int) -> None:
        if self._encoder:
            self._encoder.use_threads(count)

    def encode(self, pixels: Bytes) -> Steps[Floats]:
        """The rows for one view of [height, width, 3] pixels."""
        options = self._options
        try:
            return (yield from self._encode(pixels))
        except DeviceError as error:
            if (options.device or target_of(self._bundle).device).upper() == "CPU":
                raise
            if self._options is options:  # else another picture has met the fault first
                log.warning("the CPU takes over the pictures, because %s", error)
                self.fault, self._options, self._encoder = str(error), replace(options, device="CPU"), None
        return (yield from self._encode(pixels))

    def _encode(self, pixels: Bytes) -> Steps[Floats]:
        encoder = self._encoder = self._encoder or open_encoder(self._bundle, self._options)
        size = encoder.graph_size(grid_of(self.spec, pixels).size)
        if encoder.driver and size not in self._checked_sizes:
            try:
                verdict = yield from golden.replay(self._bundle, encoder, size)
            except UserError as error:
                raise DeviceError(str(error)) from error
            if not verdict.passed:
                raise DeviceError(f"the encoder fails the check on {encoder.device} ({verdict.summary})")
            self._checked_sizes.add(size)
        rows = yield from encoder.encode(inputs_for(self.spec, open_positions(self._bundle, self.spec), pixels), size)
        if not np.isfinite(rows).all():
            raise DeviceError(f"the encoder's output on {encoder.device} is not finite; run `edgellm check`")
        return rows
