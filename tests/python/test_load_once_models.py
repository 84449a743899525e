"""In every rank, what load_once gives behaves as what the plain call gives: outputs, gradients, modes and ties."""

import sys

import pytest

from support import PROGRAMS, RANKRUN, reports, run

MODEL_TYPES = ["gpt2", "bert", "t5", "vit", "wav2vec2", "whisper", "mixtral", "gpt_neox"]
HIDDEN_CODE = ["remote_code", "torch_hub"]
OTHER_RESULTS = ["another_dtype", "timm_model", "peft_inside", "gradient_checkpointing", "pt_weights", "pt_module"]
OTHER_RESULTS += ["teacher_and_student", "corpus", "earlier_result"]


@pytest.fixture(scope="module")
def differences(tmp_path_factory):
    """What each of two ranks found for a case in an attempt of the job, which is None if all was equal."""
    folder = tmp_path_factory.mktemp("models")
    program = PROGRAMS / "loaded_models.py"
    env = {"HF_MODULES_CACHE": str(folder / "modules"), "HF_HUB_OFFLINE": "1"}
    run(sys.executable, program, "write", folder, env=env)
    seen = reports(run(RANKRUN, "-n", 2, "--max-restarts", 1, program, "compare", folder, env=env))
    return lambda case, attempt=1: [report["differences"][case] for report in seen if report["attempt"] == attempt]


@pytest.mark.parametrize("case", MODEL_TYPES + OTHER_RESULTS)
def test_a_result_behaves_as_the_plain_one_does(differences, case):
    assert differences(case) == [None, None]


@pytest.mark.parametrize("case", ["attentions", "peft_afterwards", "save_pretrained"])
def test_libraries_can_work_on_a_model_that_they_did_not_construct(differences, case):
    assert differences(case) == [None, None]


@pytest.mark.parametrize("attempt", [0, 1], ids=["built", "reused"])
@pytest.mark.parametrize("case", HIDDEN_CODE)
def test_code_that_only_build_could_import_reaches_every_rank(differences, case, attempt):
    assert differences(case, attempt) == [None, None]
