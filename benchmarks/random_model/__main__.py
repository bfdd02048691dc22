"""Writes a GGUF file with a published model's shapes and tensor types, and random weights."""

import argparse
from pathlib import Path

import gguf

from benchmarks.random_model.blueprint import Blueprint
from benchmarks.random_model.families import MODELS
from benchmarks.random_model.vocabulary import write_vocabulary
from benchmarks.random_model.weights import RECIPES, write_tensors


def write_model(
    blueprint: Blueprint, recipe: str, output: Path, vocabulary: Path | None = None, template: Path | None = None
) -> None:
    writer = gguf.GGUFWriter(output, blueprint.architecture)
    writer.add_name(output.stem)
    writer.add_file_type(gguf.LlamaFileType[f"MOSTLY_{recipe}"])
    for key, value in blueprint.keys.items():
        kind = gguf.GGUFValueType.UINT32 if isinstance(value, int) else gguf.GGUFValueType.get_type(value)
        writer.add_key_value(f"{blueprint.architecture}.{key}", value, kind)
    write_vocabulary(writer, blueprint.tensors["token_embd.weight"].shape[0], vocabulary, template)
    write_tensors(writer, blueprint, recipe)
    writer.close()


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.random_model", description=__doc__)
    parser.add_argument("model", choices=MODELS)
    parser.add_argument("recipe", choices=RECIPES)
    parser.add_argument("output", type=Path)
    parser.add_argument("--layers", type=int, help="keep only this many layers")
    parser.add_argument("--vocabulary", type=Path, help="a GGUF file whose tokenizer and chat template to use")
    parser.add_argument("--template", type=Path, help="a Jinja file to use as the chat template")
    options = parser.parse_args()
    try:
        describe = MODELS[options.model]
        blueprint = describe(layers=options.layers) if options.layers else describe()
        write_model(blueprint, options.recipe, options.output, options.vocabulary, options.template)
    except (ValueError, OSError) as error:
        parser.error(str(error))


if __name__ == "__main__":
    main()
