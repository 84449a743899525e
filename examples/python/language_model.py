"""What the language models' examples have in common: some text to train on."""

from pydoc_data.topics import topics

import torch
from transformers import AutoTokenizer


def token_rows(model_name: str, count: int, length: int = 32) -> torch.Tensor:
    """The start of the Python language reference, which comes with the interpreter."""
    text = "\n".join(topics[topic] for topic in sorted(topics))[: count * length * 16]
    tokens = torch.tensor(AutoTokenizer.from_pretrained(model_name)(text, verbose=False).input_ids)
    return tokens[: len(tokens) // length * length].view(-1, length)[:count]
