"""A text for a bundle's golden vectors, and for fitting and checking its shortlist."""

from edge.text.prompt import PromptBuilder
from edge.text.tokenizer import Tokenizer
from npu.vocabulary import Vocabulary

# Short and varied, since the shortlist is fitted on the first 500 tokens or so, and checked on the next 250.
PARAGRAPHS = (
    "The ferry left at dawn, and by the time the fog had lifted we could already see the island. My aunt kept bees "
    "there for thirty years. She said that a hive tells you about the weather a day before the radio does, and that "
    "nobody who is in a hurry should ever open one. In winter she mended frames, read detective stories, and argued "
    "with the postman about the price of honey. When the harbour froze in 1987, the two of them pulled a sledge of "
    "letters across the ice. Why did she stay? Because, she said, somebody had to count the boats.",
    "def mean(values):\n    if not values:\n        raise ValueError('empty')\n    return sum(values) / len(values)",
    "Im Herbst werden die Tage kürzer, und wir schalten die Heizung im Wohnzimmer früher ein.",
    "今天天气很好，我们下午去公园散步，然后回家做饭。",  # noqa: RUF001
    "User: Please dim the kitchen light to 40% and lock the back door.\nAssistant: Done. Is there anything else?",
    "La bibliothèque ferme à dix-huit heures, mais on peut rendre les livres à tout moment.",
    '{"name": "set_timer", "arguments": {"minutes": 12, "label": "pasta"}}',
    "Water boils at a lower temperature on a mountain, because the pressure of the air falls with height.",
    "Завтра утром поезд отправляется в семь часов.",
    "## Shopping\n\n1. **Flour**, 2 kg\n2. Six eggs\n- If 3x + 5 = 20, then x = 5.",
    "El mercado abre los sábados, y los vecinos compran allí la fruta y el pan.",
    "for (int i = 0; i < count; i++) {\n    total += prices[i] * amounts[i];\n}",
    "The court held that the tenant was not liable, since the landlord had known of the leak for months.",
    "Domani pioverà, quindi è meglio chiudere le finestre prima di uscire.",
    "駅の近くに新しいパン屋ができました。",
    "SELECT room, AVG(celsius) FROM readings WHERE day > '2024-03-01' GROUP BY room;",
    '"Are you awake?" he whispered. Nothing moved but the curtain.',
    "De fiets staat in de schuur, naast de oude wasmachine.",
)


def sample_text(vocabulary: Vocabulary, template: str) -> list[int]:
    """A tokenizer or template that does not load should fail here, not on the board."""
    from pydoc_data.topics import topics  # English prose that every Python has

    tokenizer = Tokenizer(vocabulary)
    tokenizer.prepare()
    PromptBuilder(tokenizer, template)
    start = [vocabulary.bos_id] if vocabulary.add_bos and vocabulary.bos_id is not None else []
    return start + tokenizer.encode_plain("\n\n".join([*PARAGRAPHS, topics["types"]]))
