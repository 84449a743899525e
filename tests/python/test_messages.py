"""Each message that the manual quotes is one that a mistake really brings out."""

import os
import re
import socket
import subprocess

import pytest

import manual
from support import HANG_TIMEOUT_S, PROGRAMS, RANKRUN, ROOT, started

TROUBLESHOOTING = ROOT / "docs" / "troubleshooting.md"
NOT_PROVOKED = {"the kernel ran out of memory", "the nodes have different values for frozen tensor"}


def quoted_messages():
    """Each message in the first column of the troubleshooting tables, with its section."""
    for section in manual.prose(TROUBLESHOOTING).split("\n## "):
        if "\n| message |" in section:
            for cell in re.findall(r"^\| (`.*?`) \|", section, re.MULTILINE):
                yield from ((section.partition("\n")[0], message) for message in re.findall(r"`(.*?)`", cell))


def is_provoked(section, message):
    return section != "GPUs" and message not in NOT_PROVOKED


def pattern_of(message):
    return ".*".join(map(re.escape, message.split("…")))


@pytest.fixture(scope="module")
def complaints(tmp_path_factory):
    """All that is said about the mistakes in mistakes.sh."""
    folder = tmp_path_factory.mktemp("mistakes")
    environment = manual.furnish(folder) | {"PATH": f"{RANKRUN.parent}:{os.environ['PATH']}"}
    manual.write_model(folder / "huge.safetensors", {"w": [2**36]})
    with started("bash", PROGRAMS / "mistakes.sh", cwd=folder, env=environment, stderr=subprocess.STDOUT) as shell:
        return shell.communicate(timeout=HANG_TIMEOUT_S)[0]


def test_troubleshooting_quotes_what_the_mistakes_bring_out(complaints):
    messages = [message for section, message in quoted_messages() if is_provoked(section, message)]
    assert messages
    assert [message for message in messages if not re.search(pattern_of(message), complaints)] == [], complaints


def test_messages_that_need_a_gpu_a_full_machine_or_two_nodes_are_in_the_source():
    sources = [path for folder in ("launcher", "lib/src") for path in (ROOT / folder).rglob("*.c")]
    joined = re.sub(r'"\s+"', "", "\n".join(path.read_text() for path in sources))
    literals = "\n".join(re.findall(r'"((?:[^"\\\n]|\\.)*)"', joined))
    literals += "\n".join(path.read_text() for path in (ROOT / "lib/python").rglob("*.py"))
    messages = [message for section, message in quoted_messages() if not is_provoked(section, message)]
    assert set(messages) > NOT_PROVOKED
    assert [message for message in messages if not re.search(pattern_of(message), literals)] == []


def test_the_launchers_lines_on_other_pages_are_real(complaints):
    def in_general(line):
        return re.sub(r"\(pid \d+\)", "", line.replace(f"host {socket.gethostname()},", "host node7,"))

    shown = [line for block in manual.blocks("text") for line in block.text.splitlines() if line.startswith("rankrun:")]
    assert shown
    assert set(map(in_general, shown)) - set(map(in_general, complaints.splitlines())) == set()
