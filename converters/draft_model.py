"""Adds a draft model to a bundle: any small model that has the same vocabulary."""

import tempfile
from collections import deque
from dataclasses import dataclass, replace
from pathlib import Path

from common.errors import UserError
from converters.architectures.registry import read_model
from converters.hashing import source_of
from converters.reading.model_file import ModelFile
from converters.reading.weights import Weights
from converters.reference import OBSERVED_TOKENS, Observed, unfinished_bundle
from converters.tables import tables_of, write_tables
from converters.targets.cpu.writer import CpuWriter
from converters.targets.writer import Conversion
from converters.vocabulary import read_vocabulary
from npu.bundle.manifest import DRAFT_PREFIX, DraftModelEntry
from npu.executor import feed
from npu.spec import ModelSpec
from npu.vocabulary import Vocabulary

MOST_OTHER_TOKENS = 0.01  # the sizes of one family may differ in their markup and padding


@dataclass(frozen=True)
class DraftFile:
    model: ModelFile
    spec: ModelSpec
    weights: Weights

    @classmethod
    def read(cls, model: ModelFile, vocabulary: Vocabulary) -> "DraftFile":
        spec, weights = read_model(model)
        own, wanted = read_vocabulary(model.metadata).tokens, vocabulary.tokens
        same = sum(first == second for first, second in zip(own, wanted, strict=False))
        if same < (1 - MOST_OTHER_TOKENS) * max(len(own), len(wanted)):
            raise UserError(
                f"{model.name} has another vocabulary: {same} of the model's {len(wanted)} tokens are the same; "
                "draft with a small model of the same family"
            )
        return cls(model, spec, weights)

    def write(self, main: Conversion, tokens: list[int]) -> DraftModelEntry:
        """With a sample of text, its head gets a coarse copy."""
        job = replace(main, spec=self.spec, weights=self.weights, folder=Path(tempfile.mkdtemp(dir=main.scratch)))
        CpuWriter("Converting the draft model").write(job)
        write_tables(job)
        if tokens := [token for token in tokens[:OBSERVED_TOKENS] if token < self.spec.vocabulary_size]:
            observed = Observed(unfinished_bundle(job, job.folder), len(tokens))
            deque(feed(observed, tokens), maxlen=0)
            observed.write_coarse_heads()
        for path in list(job.folder.iterdir()):
            path.rename(main.folder / (DRAFT_PREFIX + path.name))
        return DraftModelEntry(source=source_of(self.model), spec=self.spec, tables=tables_of(job))
