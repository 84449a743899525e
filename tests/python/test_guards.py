"""What load_state_dict() and to() do to a module whose memory is a bundle's."""

import copy
import io
import re
import shlex
import sys

import pytest
import torch
from torch import nn

import rankrun
from rankrun._address_map import region_at
from support import PROGRAMS, RANKRUN, reports, run


def held(module, policy):
    return rankrun.Bundle(module.state_dict(), policy=policy).load_into(module)


def saved(module):
    return copy.deepcopy(module.state_dict())


def with_buffers(**tensors):
    module = nn.Module()
    for name, tensor in tensors.items():
        module.register_buffer(name, tensor)
    return module


@pytest.fixture(params=[False, True], ids=["copying", "swapping"])
def either_way_of_loading(request):
    torch.__future__.set_swap_module_params_on_conversion(request.param)
    yield
    torch.__future__.set_swap_module_params_on_conversion(False)


def test_equal_values_are_not_written(either_way_of_loading):
    model = nn.Sequential(nn.Linear(64, 64), nn.BatchNorm1d(64), nn.Linear(64, 64))
    model[2].weight = model[0].weight
    model[0].weight.data[0, 0] = torch.nan
    address = held(model, "readonly")[0].weight.data_ptr()
    model.load_state_dict(saved(model))
    assert model[2].weight is model[0].weight
    assert model[0].weight.data_ptr() == address


@pytest.mark.parametrize(
    ("own", "given"),
    [
        (torch.ones(2, dtype=torch.bfloat16), torch.full([2], 1.0001)),
        (torch.arange(4.0).view(2, 2), torch.tensor([[0.0, 2], [1, 3]]).T),
        (torch.tensor(3), torch.tensor([3])),
        (torch.tensor([1 + 1j]), torch.tensor([1 - 1j]).conj()),
        (torch.tensor([True]), torch.tensor([2])),
        (torch.ones(2).to(torch.float8_e4m3fn), torch.ones(2)),
    ],
)
def test_values_are_compared_as_they_would_be_copied(own, given):
    assert not held(with_buffers(x=own), "readonly").load_state_dict({"x": given}).missing_keys


def test_other_values_are_written_to_a_cow_tensor(either_way_of_loading):
    model = held(nn.Linear(2, 2), "cow")
    state = saved(model) | {"bias": torch.ones(2)}
    model.load_state_dict(state)
    torch.testing.assert_close(dict(model.state_dict()), dict(state))


def test_the_last_of_two_tied_names_wins_as_it_does_in_torch():
    tied = torch.zeros(2)
    model = held(with_buffers(first=tied, last=tied), "cow")
    model.load_state_dict({"first": torch.ones(2), "last": torch.zeros(2)})
    assert model.first.tolist() == [0, 0]


@pytest.mark.parametrize("other", [torch.ones(2), -torch.zeros(2), torch.zeros(2, device="meta")])
def test_other_values_for_readonly_tensors_are_one_error(other, either_way_of_loading):
    model = held(with_buffers(a=torch.zeros(2), b=torch.zeros(2), c=torch.zeros(2)), "readonly")
    with pytest.raises(rankrun.InvalidError, match=r'readonly tensor "b" and 1 more; .*policy="cow"$'):
        model.load_state_dict({"a": torch.zeros(2), "b": other, "c": other})
    assert model.b.tolist() == [0, 0]


def test_torch_still_reports_missing_unexpected_and_misshapen_keys():
    model = held(nn.Linear(2, 2), "readonly")
    model.register_buffer("cache", model.bias.detach(), persistent=False)
    result = model.load_state_dict({"weight": model.weight.clone(), "cache": torch.ones(2)}, strict=False)
    assert (result.missing_keys, result.unexpected_keys) == (["bias"], ["cache"])
    with pytest.raises(RuntimeError, match=r'(?s)size mismatch for weight.*"bias", expected torch.Tensor'):
        model.load_state_dict({"weight": torch.ones(2), "bias": None})


def test_assigning_replaces_even_readonly_tensors():
    model = held(nn.Linear(2, 2), "readonly")
    state = saved(model) | {"bias": torch.ones(2)}
    model.load_state_dict(state, assign=True)
    assert [tensor.data_ptr() for tensor in model.parameters()] == [tensor.data_ptr() for tensor in state.values()]


def test_keys_that_a_modules_own_hook_renames_are_guarded():
    model = held(nn.utils.parametrizations.weight_norm(nn.Linear(2, 2)), "readonly")
    bias, length, direction = saved(model).values()
    model.load_state_dict({"bias": bias, "weight_g": length, "weight_v": direction})
    with pytest.raises(rankrun.InvalidError, match=r'"parametrizations\.weight\.original0";'):
        model.load_state_dict({"bias": bias, "weight_g": length + 1, "weight_v": direction})


def test_lazy_meta_and_sparse_tensors_beside_held_ones_load_as_usual():
    def build(*others):
        model = nn.Sequential(nn.Linear(2, 2), *others)
        model[0].register_buffer("sparse", torch.eye(2).to_sparse())
        return model

    state = saved(build(nn.Linear(2, 2), nn.Linear(2, 2)))
    model = build(nn.LazyLinear(2), nn.Linear(2, 2, device="meta"))
    rankrun.Bundle({name: state[f"0.{name}"] for name in ("weight", "bias")}, "readonly").load_into(
        model[0], ignore="sparse"
    )
    with pytest.warns(UserWarning, match="meta"):
        model.load_state_dict(state)
    assert torch.equal(model[1].weight, state["1.weight"])


@pytest.mark.skipif(not hasattr(torch.jit, "script"), reason="this torch has no TorchScript")
@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_a_scripted_module_is_guarded():
    model = torch.jit.script(held(nn.Sequential(nn.Linear(2, 2)), "readonly"))
    with pytest.raises(rankrun.InvalidError, match=r'"0\.bias";'):
        model.load_state_dict(saved(model) | {"0.bias": torch.ones(2)})


def test_nothing_stays_on_a_module_even_after_an_error():
    model, file = held(nn.Linear(2, 2), "readonly"), io.BytesIO()
    with pytest.raises(RuntimeError, match="Missing key"):
        model.load_state_dict({})
    torch.save(model, file)
    assert b"rankrun" not in file.getvalue()


def test_a_bundle_is_guarded_for_as_long_as_a_view_lives_and_no_longer():
    model = held(nn.Linear(2, 2), "readonly")
    address = model.weight.data_ptr()
    assert region_at(address).names == ["weight"]
    del model
    assert region_at(address) is None


@pytest.mark.parametrize(
    "move",
    [
        lambda model: model.to("cpu:0"),
        lambda model: model.to(torch.device("cpu", 1), torch.float32),
        lambda model: model.to(device="cpu:0", non_blocking=True),
    ],
)
def test_moving_to_a_numbered_cpu_copies_nothing(move):
    model = held(nn.Linear(2, 2), "readonly")
    address = model.weight.data_ptr()
    assert move(model).weight.data_ptr() == address


def test_other_moves_are_left_alone():
    model = held(nn.Linear(2, 2), "readonly")
    assert model.to("cpu:0", torch.float64).weight.dtype == torch.float64
    assert model.to("meta").weight.is_meta
    with pytest.raises(RuntimeError, match="cpu:first"):
        model.to("cpu:first")


def test_a_spawned_rank_is_guarded_although_it_takes_its_model_before_it_imports_torch(tmp_path):
    (tmp_path / "main.py").write_text(
        "import rankrun\n"
        "def resume(rank, model):\n"
        "    model.load_state_dict({name: value.clone() for name, value in model.state_dict().items()})\n"
        "    return 'resumed'\n"
        "if __name__ == '__main__':\n"
        "    import torch\n"
        "    print(*rankrun.spawn(resume, [torch.nn.Linear(2, 2)], policy='readonly'))\n"
    )
    assert run(sys.executable, tmp_path / "main.py").stdout == "resumed\n"


def test_the_rules_in_the_error_mend_every_rank_and_leave_shared_tensors_alone(tmp_path):
    names = ["h.0.w", "h.1.w", "h.[2]\\.w", "h.live.w", "kept", "later"]
    rankrun.Bundle({name: torch.zeros(1) for name in names}).save(tmp_path / "model")
    rules = ["readonly", "0-1:h.*=readonly", "0:h.0.w=cow", "1:h.1.w=clone", "0-1:h.live.w=shared"]
    job = [RANKRUN, "-n", 2, "--start-method", "fork", "--model", tmp_path / "model"]
    job += [f"--policy={rule}" for rule in rules]

    errors = [report["error"] for report in reports(run(*job, PROGRAMS / "resume_in_parts.py"))]
    assert 'tensor "h.1.w" and 1 more' in errors[0] and 'tensor "h.0.w" and 1 more' in errors[1]
    advice = {re.search(r"add (.*) after .* more parts, add (.*) instead", error).groups() for error in errors}
    [(for_this_part, for_all_parts)] = advice

    for report in reports(run(*job, *shlex.split(for_this_part), PROGRAMS / "resume_in_parts.py")):
        assert 'tensor "later";' in report["error"]
        assert report["policies"] == ["cow", "cow", "cow", "shared", "readonly", "readonly"]
    for report in reports(run(*job, *shlex.split(for_all_parts), PROGRAMS / "resume_in_parts.py")):
        assert report["error"] is None
        assert report["policies"] == ["cow", "cow", "cow", "shared", "readonly", "cow"]


def test_beside_a_model_the_rule_for_a_tensor_of_load_once_goes_in_its_own_policy(tmp_path):
    rankrun.Bundle({"other": b"1"}).save(tmp_path / "model")
    (tmp_path / "main.py").write_text(
        "import re, torch, rankrun\n"
        "def resume(*rules):\n"
        "    layer = rankrun.load_once(lambda: torch.nn.Linear(2, 2), name='base', policy=['readonly', *rules])\n"
        "    torch.nn.Sequential(layer).load_state_dict({'0.weight': layer.weight + 1, '0.bias': layer.bias + 0})\n"
        "rankrun.init().model()\n"
        "try:\n"
        "    resume()\n"
        "except rankrun.InvalidError as error:\n"
        "    print(rule := re.search(\"add '(.*)' to the end of load_once's policy\", str(error))[1])\n"
        "    resume(rule)\n"
    )
    assert run(RANKRUN, "--model", tmp_path / "model", tmp_path / "main.py").stdout == "0-:weight=cow\n"


def test_a_rule_that_would_unfreeze_another_result_goes_in_the_calls_own_policy(tmp_path):
    (tmp_path / "main.py").write_text(
        "import torch, rankrun\n"
        "teacher, student = (rankrun.load_once(lambda: torch.nn.Linear(2, 2), policy='readonly') for _ in range(2))\n"
        "student.load_state_dict(teacher.state_dict())\n"
    )
    assert "to the end of load_once's policy" in run(RANKRUN, tmp_path / "main.py", status=1).stderr


def test_a_module_may_hide_or_narrow_the_methods_of_torchs():
    class Odd(nn.Linear):
        def state_dict(self):
            return super().state_dict()

    module = Odd(2, 2)
    module.modules = []
    rankrun.Bundle(module.state_dict(), policy="readonly").load_into(module, strict=False)
    assert module.load_state_dict(saved(module)).missing_keys == []
