"""A text for a bundle's golden vectors."""

from edge.text.prompt import PromptBuilder
from edge.text.tokenizer import Tokenizer
from npu.vocabulary import Vocabulary


def sample_text(vocabulary: Vocabulary, template: str) -> list[int]:
    """A tokenizer or template that does not load should fail here, not on the board."""
    from pydoc_data.topics import topics  # English prose that every Python has

    tokenizer = Tokenizer(vocabulary)
    tokenizer.prepare()
    PromptBuilder(tokenizer, template)
    start = [vocabulary.bos_id] if vocabulary.add_bos and vocabulary.bos_id is not None else []
    return start + tokenizer.encode_plain(topics["types"])
