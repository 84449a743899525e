"""The examples, run as their docstrings say."""

import re
import sys

from support import RANKRUN, ROOT, START_METHODS, TORCHRUN, hub_model, run, untimed

EXAMPLES = ROOT / "examples" / "python"
OFFLINE = {"HF_HUB_OFFLINE": "1"}
GPT2_MIB = 475


def figures(pattern, result):
    return [float(figure) for figure in re.findall(pattern, result.stdout)]


def test_fine_tuning_has_torchruns_losses_and_spawns_stderr_under_each_start_method():
    hub_model("distilbert/distilgpt2")
    program = [EXAMPLES / "finetune.py", "--steps", 3]
    theirs = figures(r"loss (\S+)", run(*TORCHRUN, "--nproc-per-node", 2, *program, "--own-copy", env=OFFLINE))
    assert len(theirs) == 3
    options = ["-n", 2, "--model", "hf:distilbert/distilgpt2", "--policy", "clone", "--start-method"]
    results = {method: run(RANKRUN, *options, method, *program, env=OFFLINE) for method in START_METHODS}
    for method, result in results.items():
        assert figures(r"loss (\S+)", result) == theirs, method
        assert set(untimed(result.stderr).splitlines()) <= set(untimed(results["spawn"].stderr).splitlines()), method


def test_lora_holds_the_base_once_for_four_ranks():
    hub_model("openai-community/gpt2")
    options = ["--model", "hf:openai-community/gpt2", "--policy", "readonly"]
    options += ["--start-method", "forkserver", "--preload", "auto,peft"]
    result = run(RANKRUN, "-n", 4, *options, EXAMPLES / "lora.py", "--steps", 2, env=OFFLINE)
    losses = figures(r"loss (\S+)", result)
    assert len(losses) == 2 and max(losses) < 7  # an untrained model's is 10.8
    # With a base each, the weights alone would take this much.
    assert GPT2_MIB < figures(r"memory (\d+) MiB", result)[0] < 4 * GPT2_MIB


def test_lightning_uses_the_ranks_that_it_is_given():
    options = ["-n", 2, "--start-method", "forkserver", "--preload", "auto,lightning"]
    result = run(RANKRUN, *options, EXAMPLES / "lightning_ddp.py")
    learnt = sorted(line for line in result.stdout.splitlines() if "learnt" in line)
    assert learnt == [f"rank {rank} of 2 learnt 2.000 -3.000 0.500" for rank in range(2)]
    assert result.stderr.count("GPU available") == 1  # which only rank 0 says


def test_hogwild_trains_the_callers_model():
    before, after = figures(r"accuracy \w+ (\S+)", run(sys.executable, EXAMPLES / "hogwild.py"))
    assert before < 0.7 and after > 0.9
