"""Reads the manual's pages, and makes the files that they take for granted."""

import json
import math
import re
from pathlib import Path
from typing import NamedTuple

from support import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]

_FENCED = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)

_TRAIN_PY = """
import contextlib, os, rankrun
if "RANKRUN_ENGINE" in os.environ:  # torchrun runs it too
    with contextlib.suppress(rankrun.NoModelError):
        rankrun.init().model()
"""


class Block(NamedTuple):
    page: Path
    line: int
    language: str
    text: str

    @property
    def place(self):
        return f"{self.page.name}:{self.line}"

    @property
    def file_name(self):
        """A program that later commands use has its name in a comment on its first line."""
        match = re.match(r"(?:#|/\*) (\w+\.(?:py|c))\b", self.text)
        return match and match[1]


def blocks(*languages):
    """The fenced blocks in those languages, or all of them."""
    found = []
    for page in PAGES:
        text = page.read_text()
        found += [Block(page, text.count("\n", 0, m.start()) + 1, m[1], m[2]) for m in _FENCED.finditer(text)]
    return [block for block in found if not languages or block.language in languages]


def commands(block):
    """Each command of an sh or console block, with the output that a console block shows for it."""
    text = re.sub(r"\\\n\s*", "", block.text)
    if block.language == "console":
        return [tuple(part.split("\n", 1)) for part in re.split(r"^\$ ", text, flags=re.MULTILINE)[1:]]
    return [(re.sub(r"\s+# .*", "", line), None) for line in text.splitlines() if line and not line.startswith("#")]


def needs_checkout(command):
    """Whether the command builds, installs or tests the project."""
    return bool(
        re.match(r"(sudo )?(\w+=\S+ )*(cmake|ctest|pip|python3 gpu-kit|\.ci/|tests/|build/|packaging/)", command)
    )


def prose(page):
    return _FENCED.sub("", page.read_text())


def anchors(page):
    """What GitHub makes of each heading."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def write_model(path, shapes):
    """A safetensors file of zeros, which takes no room on the disk."""
    entries, end_bytes = {}, 0
    for name, shape in shapes.items():
        start_bytes, end_bytes = end_bytes, end_bytes + 4 * math.prod(shape)
        entries[name] = {"dtype": "F32", "shape": shape, "data_offsets": [start_bytes, end_bytes]}
    header = json.dumps(entries).encode()
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as file:
        file.write(len(header).to_bytes(8, "little") + header)
        file.truncate(8 + len(header) + end_bytes)


def gpt2_shapes(width=768, context=1024, vocabulary=50257):
    shapes = {"wte.weight": [vocabulary, width], "wpe.weight": [context, width]}
    layers = {"ln_f": [width]}
    for index in range(12):
        shapes[f"h.{index}.attn.bias"] = [1, 1, context, context]
        layers |= {
            f"h.{index}.ln_1": [width],
            f"h.{index}.ln_2": [width],
            f"h.{index}.attn.c_attn": [width, 3 * width],
            f"h.{index}.attn.c_proj": [width, width],
            f"h.{index}.mlp.c_fc": [width, 4 * width],
            f"h.{index}.mlp.c_proj": [4 * width, width],
        }
    for name, shape in layers.items():
        shapes |= {f"{name}.weight": shape, f"{name}.bias": shape[-1:]}
    return shapes


def furnish(folder):
    """Gives `folder` the models and the script that the pages name, and returns the variables that they need."""
    for name in ("model.safetensors", "gpt2/model.safetensors"):
        write_model(folder / name, gpt2_shapes(4, 4, 4))
    write_model(folder / "linear.safetensors", {"weight": [1, 8], "bias": [1]})
    repository, commit = folder / "hub" / "models--openai-community--gpt2", "0" * 40
    write_model(repository / "snapshots" / commit / "model.safetensors", gpt2_shapes())
    (repository / "refs").mkdir()
    (repository / "refs" / "main").write_text(commit)
    (folder / "train.py").write_text(_TRAIN_PY)
    return {"HF_HUB_CACHE": str(folder / "hub")}
