"""What the GPT-2 examples have in common: two ways to get the model, and some text to train it on."""

from collections.abc import Iterator
from pydoc_data.topics import topics

import torch
import torch.distributed as dist
from accelerate import init_empty_weights
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer, PreTrainedModel

import rankrun


def model_from_job(name: str) -> PreTrainedModel:
    """Builds the model with no memory, and makes its weights views of what the launcher loaded."""
    job = rankrun.init()
    with init_empty_weights():  # unlike torch.device("meta"), it keeps the buffers that no checkpoint holds
        model = AutoModelForCausalLM.from_config(AutoConfig.from_pretrained(name))
    model.tie_weights()
    # These checkpoints also hold attention masks, which the model computes.
    return job.model().load_into(model, ignore=["*.attn.bias"])


def model_from_hub(name: str) -> PreTrainedModel:
    """Loads the model in this rank, as a script does under any other launcher."""
    return AutoModelForCausalLM.from_pretrained(name)


def batches(name: str, steps: int, length: int = 32) -> Iterator[torch.Tensor]:
    """This rank's share of the Python language reference, which comes with the interpreter."""
    text = "\n".join(topics[topic] for topic in sorted(topics))[: steps * dist.get_world_size() * length * 16]
    tokens = torch.tensor(AutoTokenizer.from_pretrained(name)(text, verbose=False).input_ids)
    rows = tokens[: len(tokens) // length * length].view(-1, 1, length)
    yield from rows[dist.get_rank() :: dist.get_world_size()][:steps]


def train(model: torch.nn.Module, name: str, steps: int, learning_rate: float) -> None:
    """Prints the mean loss of all ranks at each step."""
    optimizer = torch.optim.AdamW([p for p in model.parameters() if p.requires_grad], lr=learning_rate)
    model.train()
    torch.manual_seed(dist.get_rank())
    for step, batch in enumerate(batches(name, steps)):
        loss = model(input_ids=batch, labels=batch).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        total = loss.detach()
        dist.all_reduce(total)
        if dist.get_rank() == 0:
            print(f"step {step} loss {total.item() / dist.get_world_size():.7f}")
