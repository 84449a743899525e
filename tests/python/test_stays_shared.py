"""A frozen base from load_once is still one copy after training, and after a resume, in the usual frameworks."""

import pytest

from support import PROGRAMS, RANKRUN, reports, run


@pytest.fixture(scope="module")
def seen(tmp_path_factory):
    """What each of two ranks reports. It is one job for all frameworks, since importing them is most of its time."""
    folder = tmp_path_factory.mktemp("checkpoints")
    program = PROGRAMS / "real" / "stays_shared.py"
    return reports(run(RANKRUN, "-n", 2, program, folder, env={"PYTHONPATH": str(PROGRAMS)}, cwd=folder))


@pytest.mark.parametrize("policy", ["readonly", "cow"])
@pytest.mark.parametrize("framework", ["ddp", "trainer", "trainer with lora", "accelerate", "lightning"])
def test_a_frozen_base_is_one_copy_after_steps_and_after_a_resume(seen, framework, policy):
    first_rank, second_rank = (report[f"{framework}, {policy}"] for report in seen)
    assert first_rank == second_rank
    assert [(stage["has_moved"], stage["copied_kib"]) for stage in first_rank] == [(False, 0)] * 2
    trained, resumed = (stage["change"] for stage in first_rank)
    assert 0 != trained != resumed != 0  # a second run that had loaded nothing would repeat the first


def test_other_values_copy_the_pages_of_that_cow_tensor_alone(seen):
    for report in seen:
        assert 16 <= report["copied_kib_by_other_values"] <= 20  # four pages, or five if it is not aligned
