"""The examples, run as their docstrings say."""

import re
import sys

from support import RANKRUN, ROOT, START_METHODS, TORCHRUN, hub_model, only_in_long_runs, run, untimed

EXAMPLES = ROOT / "examples" / "python"
OFFLINE = {"HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_PROGRESS_BARS": "1"}  # a bar shows its speed
SMOLLM2_MIB = 513


def figures(pattern, result):
    return [float(figure) for figure in re.findall(pattern, result.stdout)]


def fine_tune(*launcher):
    hub_model("distilbert/distilgpt2")
    return run(*launcher, EXAMPLES / "finetune.py", "--steps", 3, env=OFFLINE)


@only_in_long_runs
def test_fine_tuning_has_torchruns_losses():
    theirs = figures(r"loss (\S+)", fine_tune(*TORCHRUN, "--nproc-per-node", 2))
    assert len(theirs) == 3
    assert figures(r"loss (\S+)", fine_tune(RANKRUN, "-n", 2, "--start-method", "forkserver")) == theirs


@only_in_long_runs
def test_fine_tuning_has_spawns_losses_and_stderr_under_each_start_method():
    results = {method: fine_tune(RANKRUN, "-n", 2, "--start-method", method) for method in START_METHODS}
    for method, result in results.items():
        assert figures(r"loss (\S+)", result) == figures(r"loss (\S+)", results["spawn"]) != [], method
        assert set(untimed(result.stderr).splitlines()) <= set(untimed(results["spawn"].stderr).splitlines()), method


@only_in_long_runs
def test_lora_under_trainer_has_torchruns_losses_and_holds_the_base_once():
    hub_model("HuggingFaceTB/SmolLM2-135M")
    program = [EXAMPLES / "lora.py", "--steps", 3]
    theirs = run(*TORCHRUN, "--nproc-per-node", 2, *program, env=OFFLINE)
    ours = run(RANKRUN, "-n", 2, *program, env=OFFLINE)
    losses = figures(r"step \d+ loss (\S+)", ours)
    assert losses == figures(r"step \d+ loss (\S+)", theirs)
    assert len(losses) == 3 and max(losses) < 7  # an untrained model's is 10.8
    [our_mib], [their_mib] = (figures(r"memory (\d+) MiB", result) for result in (ours, theirs))
    assert SMOLLM2_MIB < our_mib < their_mib - SMOLLM2_MIB / 2


def test_lightning_uses_the_ranks_that_it_is_given():
    options = ["-n", 2, "--start-method", "forkserver", "--preload", "auto,lightning"]
    result = run(RANKRUN, *options, EXAMPLES / "lightning_ddp.py")
    learnt = sorted(line for line in result.stdout.splitlines() if "learnt" in line)
    assert learnt == [f"rank {rank} of 2 learnt 2.000 -3.000 0.500" for rank in range(2)]
    assert result.stderr.count("GPU available") == 1  # which only rank 0 says


def test_hogwild_trains_the_callers_model():
    before, after = figures(r"accuracy \w+ (\S+)", run(sys.executable, EXAMPLES / "hogwild.py"))
    assert before < 0.7 and after > 0.9
