"""Loads what people load, through load_once and plainly, and reports how the two differ.

    loaded_models.py write FOLDER    writes the checkpoints
    loaded_models.py compare FOLDER  as a job that may restart once

Every result of load_once is used before the first plain call, whose imports and side effects would hide missing ones.
"""

import copy
import json
import os
import sys
import traceback
import warnings
from pathlib import Path

import numpy as np
import torch
import transformers as hf
from torch import nn

import rankrun

FOLDER = Path(sys.argv[2])
RANK = int(os.environ.get("RANK", 0))

IDS = torch.arange(3, 15).view(2, 6)
TEXT = {"input_ids": IDS, "labels": IDS}
IMAGES = torch.linspace(-1, 1, 2 * 3 * 32 * 32).view(2, 3, 32, 32)
SOUND = torch.linspace(0, 99, 800).sin().view(2, 400)
SIZES = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 32, "vocab_size": 32}
TOKENS = {"pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2, "decoder_start_token_id": 1}
CONVOLUTIONS = {"conv_dim": [8, 8], "conv_stride": [4, 4], "conv_kernel": [4, 4], "num_conv_pos_embeddings": 4}
WHISPER = {
    "d_model": 16,
    "vocab_size": 32,
    "num_mel_bins": 8,
    "max_source_positions": 25,
    "begin_suppress_tokens": None,
}
for side in ("encoder", "decoder"):
    WHISPER |= {f"{side}_layers": 2, f"{side}_attention_heads": 2, f"{side}_ffn_dim": 32}

# The auto class, the configuration and a batch of each model type.
TRANSFORMERS = {
    "gpt2": ("AutoModelForCausalLM", {"n_embd": 16, "n_layer": 2, "n_head": 2, "vocab_size": 32} | TOKENS, TEXT),
    "bert": ("AutoModelForMaskedLM", SIZES, TEXT),
    "t5": ("AutoModelForSeq2SeqLM", {"d_model": 16, "d_ff": 32, "num_layers": 2, "vocab_size": 32} | TOKENS, TEXT),
    "vit": (
        "AutoModelForImageClassification",
        SIZES | {"image_size": 32},
        {"pixel_values": IMAGES, "labels": torch.tensor([0, 1])},
    ),
    "wav2vec2": ("AutoModelForCTC", SIZES | CONVOLUTIONS, {"input_values": SOUND, "labels": IDS}),
    "whisper": ("AutoModelForSpeechSeq2Seq", WHISPER | TOKENS, {"input_features": SOUND.view(2, 8, 50), "labels": IDS}),
    "mixtral": ("AutoModelForCausalLM", SIZES | {"num_key_value_heads": 1, "num_local_experts": 4}, TEXT),
    "gpt_neox": ("AutoModelForCausalLM", SIZES, TEXT),
}

REMOTE_CODE = """
import torch
from transformers import PretrainedConfig, PreTrainedModel

from .layers import Block

class OwnConfig(PretrainedConfig):
    model_type = "own"

class OwnModel(PreTrainedModel):
    config_class = OwnConfig

    def __init__(self, config):
        super().__init__(config)
        self.block = Block(32, 4)
        self.post_init()

    def forward(self, input_ids):
        return self.block(input_ids)
"""
LAYERS = "import torch\n\nclass Block(torch.nn.Embedding):\n    pass\n"
HUBCONF = "from hub_layers import Block\n\ndef block():\n    return Block(32, 4)\n"


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding, self.lstm, self.head = nn.Embedding(32, 8), nn.LSTM(8, 8), nn.Linear(8, 32)
        self.head.weight = self.embedding.weight

    def forward(self, ids):
        return self.head(self.lstm(self.embedding(ids))[0])


def write():
    for kind, (auto_class, options, _) in TRANSFORMERS.items():
        getattr(hf, auto_class).from_config(hf.AutoConfig.for_model(kind, **options)).save_pretrained(FOLDER / kind)
    auto_map = {"AutoConfig": "own.OwnConfig", "AutoModel": "own.OwnModel"}
    files = {
        "remote/own.py": REMOTE_CODE,
        "remote/layers.py": LAYERS,
        "remote/config.json": json.dumps({"model_type": "own", "auto_map": auto_map}),
        "hub/hubconf.py": HUBCONF,
        "hub/hub_layers.py": LAYERS,
    }
    for name, text in files.items():
        (FOLDER / name).parent.mkdir(exist_ok=True)
        (FOLDER / name).write_text(text)
    rankrun.Bundle({"block.weight": torch.randn(32, 4)}).save(FOLDER / "remote/model.safetensors")
    torch.save(Net().state_dict(), FOLDER / "weights.pt")
    torch.save(Net(), FOLDER / "module.pt")
    np.save(FOLDER / "tokens.npy", np.arange(4000, dtype=np.uint16).reshape(40, 100))


def pretrained(kind, **options):
    return getattr(hf, TRANSFORMERS[kind][0]).from_pretrained(FOLDER / kind, **options)


def describe(model):
    """All that equal outputs might not show."""
    first_names = {}
    return {
        "modules": [f"{name} {type(part).__name__} {part.training}" for name, part in model.named_modules()],
        "parameters": [
            f"{name} {first_names.setdefault(id(tensor), name)} {tensor.stride()} {tensor.requires_grad}"
            for name, tensor in model.named_parameters(remove_duplicate=False)
        ],
    }


def train(model, compute_loss):
    """The gradients of one step, and the weights after it."""
    compute_loss().backward()
    gradients = {name: tensor.grad for name, tensor in model.named_parameters() if tensor.grad is not None}
    assert gradients
    torch.optim.SGD([tensor for tensor in model.parameters() if tensor.requires_grad], lr=0.1).step()
    return {"gradients": gradients, "trained": model.state_dict()}


def use_transformer(model, batch=TEXT):
    seen = describe(model)
    output = model(**batch, output_hidden_states=True)
    seen |= {key: value for key, value in output.items() if "hidden" in key or key in ("loss", "logits")}
    if model.can_generate():
        prompt = {key: value for key, value in batch.items() if key != "labels"}
        seen["generated"] = model.generate(**prompt, max_new_tokens=3)
    return seen | train(model, lambda: model.train()(**batch).loss)


def use_module(model, batch=IDS):
    return describe(model) | {"output": model(batch)} | train(model, lambda: model(batch).square().mean())


def transformer_case(kind):
    return lambda load: use_transformer(load(lambda: pretrained(kind)), TRANSFORMERS[kind][2])


def attentions(load):
    return load(lambda: pretrained("bert", attn_implementation="eager"))(IDS, output_attentions=True).attentions[1]


def another_dtype(load):
    return use_transformer(load(lambda: pretrained("gpt_neox", dtype=torch.bfloat16)))


def timm_model(load):
    def build():
        import timm

        return timm.create_model("test_resnet", num_classes=3)

    return use_module(load(build), IMAGES)


def with_lora(model):
    import peft

    return peft.get_peft_model(model, peft.LoraConfig(task_type="CAUSAL_LM", init_lora_weights=False))


def peft_inside(load):
    model = load(lambda: with_lora(pretrained("gpt_neox")), policy=["readonly", "*.lora_*=cow"])
    return use_transformer(model)


def peft_afterwards(load):
    return use_transformer(with_lora(load(lambda: pretrained("gpt_neox"), policy="readonly")))


def gradient_checkpointing(load):
    def build():
        model = pretrained("gpt_neox")
        model.gradient_checkpointing_enable({"use_reentrant": True})
        model.enable_input_require_grads()
        model.get_input_embeddings().requires_grad_(False)
        return model

    return use_transformer(load(build))


def save_pretrained(load):
    seen = {}
    for kind in ("gpt2", "t5", "wav2vec2", "mixtral"):
        folder = FOLDER / f"saved-{kind}-{RANK}-{load.__name__}"
        load(lambda kind=kind: pretrained(kind), policy="readonly").save_pretrained(folder)
        seen[kind] = rankrun.load(folder).torch()
    return seen


def remote_code(load):
    def build():
        return hf.AutoModel.from_pretrained(FOLDER / "remote", trust_remote_code=True)

    model = load(build, name="remote", reuse=True)
    model.save_pretrained(folder := FOLDER / f"saved-remote-{RANK}-{load.__name__}")
    config = hf.AutoConfig.from_pretrained(FOLDER / "remote", trust_remote_code=True)
    return use_module(model) | {"saved": sorted(os.listdir(folder)), "one class": type(config) is type(model.config)}


def torch_hub(load):
    return use_module(load(lambda: torch.hub.load(f"{FOLDER}/hub", "block", source="local"), name="hub", reuse=True))


def pt_weights(load):
    def build():
        model = Net()
        model.load_state_dict(torch.load(FOLDER / "weights.pt", weights_only=True))
        model.register_forward_hook(lambda module, inputs, output: outputs.append(output))
        return model

    outputs = []
    model = load(build)
    return use_module(model) | {"hooked": outputs, "is a Net": isinstance(model, Net)}


def pt_module(load):
    return use_module(load(lambda: torch.load(FOLDER / "module.pt", weights_only=False, mmap=True)))


def teacher_and_student(load):
    teacher = load(lambda: pretrained("mixtral"), name="teacher", policy="readonly")
    student = load(lambda: pretrained("gpt2"), name="student")
    average = copy.deepcopy(student)
    seen = train(student, lambda: nn.functional.mse_loss(student(IDS).logits, teacher(IDS).logits))
    return seen | {"copy": average.state_dict()}


def corpus(load):
    tokens = load(lambda: np.load(FOLDER / "tokens.npy"), policy="readonly")
    mapped = load(lambda: np.load(FOLDER / "tokens.npy", mmap_mode="r"))
    labels = load(lambda: torch.utils.data.TensorDataset(torch.arange(40)))
    rows = torch.utils.data.StackDataset(tokens, mapped[:, ::2], labels)
    return list(torch.utils.data.DataLoader(rows, batch_size=8, num_workers=1, multiprocessing_context="fork"))


def earlier_result(load):
    base = load(lambda: pretrained("gpt2"))
    return use_transformer(load(lambda: base))


REUSED = [remote_code, torch_hub]
OTHERS = [attentions, another_dtype, timm_model, peft_inside, peft_afterwards, gradient_checkpointing]
OTHERS += [save_pretrained, pt_weights, pt_module, teacher_and_student, corpus, earlier_result]
CASES = {kind: transformer_case(kind) for kind in TRANSFORMERS} | {case.__name__: case for case in REUSED + OTHERS}


def plainly(build, **options):
    return build()


def outcome(case, load):
    hf.set_seed(0)
    try:
        return case(load)
    except Exception:
        return Exception(traceback.format_exc())


def difference(actual, expected):
    if failure := next((each for each in (actual, expected) if isinstance(each, Exception)), None):
        return str(failure)
    if isinstance(expected, dict) and list(actual) == list(expected):
        return next((f"{key}: {text}" for key in expected if (text := difference(actual[key], expected[key]))), None)
    if isinstance(expected, list | tuple) and len(actual) == len(expected):
        return next(filter(None, map(difference, actual, expected)), None)
    if isinstance(expected, torch.Tensor):
        is_equal = actual.dtype == expected.dtype and torch.equal(actual, expected)
    else:
        is_equal = not isinstance(expected, dict | list | tuple) and actual == expected
    return None if is_equal else f"{actual} is not {expected}"[:2000]


def compare():
    job = rankrun.init()
    if job.restart_count == 0:
        built = {case.__name__: difference(outcome(case, rankrun.load_once), outcome(case, plainly)) for case in REUSED}
        print(json.dumps({"rank": RANK, "attempt": 0, "differences": built}), flush=True)
        job.barrier()
        sys.exit(1)
    shared = {name: outcome(case, rankrun.load_once) for name, case in CASES.items()}
    differences = {name: difference(shared[name], outcome(case, plainly)) for name, case in CASES.items()}
    print(json.dumps({"rank": RANK, "attempt": 1, "differences": differences}), flush=True)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    hf.logging.disable_progress_bar()
    hf.logging.set_verbosity_error()
    {"write": write, "compare": compare}[sys.argv[1]]()
