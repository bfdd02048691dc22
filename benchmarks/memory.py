"""What `edgellm plan` foresees, against the peak memory of an engine that has filled its context."""

import argparse
from pathlib import Path
from pydoc_data.topics import topics

from common.process import resident_bytes
from edge.api.request import Request
from edge.engine.loading import load_engine
from edge.settings import load_settings
from npu.bundle.reader import open_bundle
from npu.footprint import ModelSize

CHARACTERS_A_TURN = 2000


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bundle", type=Path)
    parser.add_argument("--context", type=int, default=4096)
    parser.add_argument("--kv", default="f16")
    options = parser.parse_args()
    bundle = open_bundle(options.bundle)
    settings = load_settings(prefix_cache_mb=0, context=options.context, kv=options.kv)  # the store is not in the plan
    engine, text = load_engine(bundle, settings), "".join(topics.values())
    for start in range(0, len(text), CHARACTERS_A_TURN):
        request = Request(prompt=text[start : start + CHARACTERS_A_TURN], conversation="long", max_tokens=4)
        if engine.answer(request).rolled:
            break
    measured = resident_bytes("VmHWM")
    planned = ModelSize.of(bundle).footprint(options.context, settings.kv).total
    print(f"planned {planned / 1e9:.3f} GB, measured {measured / 1e9:.3f} GB, {planned / measured:.2f}x")


if __name__ == "__main__":
    main()
