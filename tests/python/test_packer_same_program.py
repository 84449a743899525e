"""The packer as load_once uses it, between ranks of one program. No test here starts a process."""

import dataclasses
import gc
import io
import sys
import threading
import types
import weakref
from copy import deepcopy

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn.utils import parametrizations, parametrize, prune
from torch.utils.hooks import RemovableHandle

import rankrun
from rankrun._packer import SameProgram, pack, packing, references, spans, tensor_names, unpack
from support import open_bundle


def pack_result(build, prefix=None):
    program = SameProgram(build)
    value = build()
    return pack(value, names=tensor_names(value, prefix), same_program=program)


def receive(packed, build, policy="clone"):
    movable, host_only = packed.layout.make_bundles()
    bundle = rankrun.Bundle({**movable, **host_only}, policy=policy)
    return unpack(packed.pickled, bundle, same_program=SameProgram(build)).value


def travel(build):
    return receive(pack_result(build), build)


def test_a_tensor_is_named_by_its_module_then_by_its_path_then_with_the_prefix():
    model = nn.Sequential(nn.Linear(1, 1, bias=False))
    names = [name for name, _ in tensor_names({"net": model, "ids": [np.ones(1)], "words": ["a"]}, "p")]
    assert names == ["0.weight", "ids.0", "net.0.weight", "p.0.weight", "p.ids.0", "p.net.0.weight"]
    assert [name for name, _ in tensor_names(model, None)] == ["0.weight"]
    assert [name for name, _ in tensor_names(np.ones(1), "corpus")] == ["corpus"]


def test_arrays_and_memory_that_a_reducer_made_stay_on_the_host():
    def build():
        both = torch.ones(2)
        return {"free": torch.ones(3), "both": both, "array": both.numpy(), "generator": torch.Generator()}

    movable, host_only = pack_result(build, "p").layout.make_bundles()
    assert set(movable) == {"free", "p.free"} and movable["free"].policy == "readonly"
    assert {name.partition(".")[0] for name in host_only} == {"both", "array", "p", "unnamed"}
    assert travel(build)["free"].tolist() == [1, 1, 1]


def test_a_result_with_no_tensors_has_two_empty_bundles():
    assert [len(bundle) for bundle in pack_result(lambda: {"a": 1}).layout.make_bundles()] == [0, 0]
    assert travel(lambda: {"a": 1}) == {"a": 1}


@pytest.mark.parametrize("extra", [None, lambda: None], ids=["pickle", "cloudpickle"])
def test_the_original_is_freed_without_the_garbage_collector(extra):
    value = [nn.Linear(2, 2), np.ones(2), extra]
    references = [weakref.ref(part) for part in (value[0], value[0].weight, value[1])]
    gc.disable()
    try:
        packed = pack(value, names=tensor_names(value, None), same_program=SameProgram(list))
        bundles = packed.layout.make_bundles()
        del value, packed
        assert all(bundles) and [reference() for reference in references] == [None] * 3
    finally:
        gc.enable()


class Doubled(nn.Module):
    def forward(self, weight):
        return 2 * weight


def normed_conv():
    conv = parametrizations.weight_norm(nn.Conv1d(4, 4, 1), dim=2)
    return parametrize.register_parametrization(conv, "bias", Doubled())


MODULES = {
    "parametrized": normed_conv,
    "orthogonal": lambda: parametrizations.orthogonal(nn.Linear(4, 4)),
    "parametrized LSTM": lambda: parametrizations.weight_norm(nn.LSTM(4, 4), "weight_hh_l0"),
    "spectral norm": lambda: parametrizations.spectral_norm(nn.Linear(4, 4)),
    "old weight norm": lambda: nn.utils.weight_norm(nn.Linear(4, 4)),
    "old spectral norm": lambda: nn.utils.spectral_norm(nn.Linear(4, 4)),
    "pruned": lambda: prune.l1_unstructured(nn.Linear(4, 4), "weight", 0.5),
    "LSTM": lambda: nn.LSTM(4, 4, num_layers=2, bidirectional=True),
}


@pytest.mark.filterwarnings("ignore:.*weight_norm.* is deprecated")
@pytest.mark.parametrize("same_program", [None, SameProgram(list)], ids=["spawn", "load_once"])
@pytest.mark.parametrize("kind", MODULES)
def test_a_module_with_computed_weights_trains_as_the_original_does(kind, same_program):
    model, batch = MODULES[kind](), torch.randn(2, 4, 4)
    generator_state = torch.get_rng_state()
    packed = pack(model, names=tensor_names(model, None), same_program=same_program)
    bundle = open_bundle(packed.layout, "clone")
    copy = unpack(packed.pickled, bundle, same_program=same_program).value
    assert torch.equal(torch.get_rng_state(), generator_state)
    assert set(bundle) >= set(model.state_dict()) and type(copy).__name__ == type(model).__name__
    for each in (model, copy):
        optimizer = torch.optim.SGD(each.parameters(), lr=0.1)
        for _ in range(2):
            each(batch)[0].sum().backward()
            optimizer.step()
    torch.testing.assert_close(copy.state_dict(), model.state_dict(), rtol=0, atol=0)


def test_a_parametrization_can_be_removed_from_the_copy():
    copy = travel(normed_conv)
    weight = copy.weight
    for name in ("weight", "bias"):
        parametrize.remove_parametrizations(copy, name)
    assert type(copy) is nn.Conv1d and torch.equal(copy.weight, weight)


def triple(gradient):
    return 3 * gradient


def add_one(parameter):
    parameter.grad += 1


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("make", [nn.Parameter, torch.Tensor.requires_grad_])
def test_a_tensor_keeps_its_hooks_and_has_a_gradient_of_its_own(make):
    def build():
        tensor = make(torch.ones(2))
        tensor.grad = torch.full((2,), 10.0)
        tensor.register_post_accumulate_grad_hook(add_one)
        return tensor, tensor.register_hook(triple)

    tensor, handle = receive(pack_result(build), build, "readonly")
    tensor.sum().backward()
    assert tensor.grad.tolist() == [14, 14]
    handle.remove()
    tensor.sum().backward()
    assert tensor.grad.tolist() == [16, 16]


class Tagged(nn.Parameter):
    def __new__(cls, data, tag):
        parameter = super().__new__(cls, data)
        parameter.tag = tag
        return parameter


def test_a_parameter_keeps_its_class_and_attributes():
    copy = travel(lambda: Tagged(torch.ones(2), "gate"))
    assert (type(copy), copy.tag, copy.requires_grad, copy.tolist()) == (Tagged, "gate", True, [1, 1])


def test_a_new_hook_does_not_replace_one_that_travelled(monkeypatch):
    def build():
        model = nn.Identity()
        model.register_forward_hook(lambda module, inputs, output: output + 1)
        return model

    next_id = RemovableHandle.next_id
    packed = pack_result(build)
    monkeypatch.setattr(RemovableHandle, "next_id", next_id)
    copy = receive(packed, build)
    copy.register_forward_hook(lambda module, inputs, output: output * 10)
    assert copy(1) == 20


CALLS = []


def make_script():
    """What each rank would have: its own variables and local class, and a build that uses them."""
    seen, early, assigned = [], [], None

    class Inner(nn.Identity):
        pass

    class Net(nn.Sequential):
        def __init__(self):
            super().__init__(Inner())

    def early_hook(module, inputs, output, log=early):
        log.append(output)

    def build():
        nonlocal assigned
        assigned, count = "by build", 0

        def hook(module, inputs, output):
            nonlocal count
            count += 1
            seen.append(assigned)
            CALLS.append(hook.__name__)

        model = Net()
        model.register_forward_hook(hook)
        model.register_forward_hook(early_hook)
        model.count = lambda: count
        return model

    return types.SimpleNamespace(build=build, seen=seen, early=early, classes=(Net, Inner))


def test_hooks_use_the_globals_and_the_variables_of_the_rank_that_has_them():
    builder, receiver = make_script(), make_script()
    copy = receive(pack_result(builder.build), receiver.build)
    CALLS.clear()
    copy(7)
    assert (receiver.seen, receiver.early, CALLS, copy.count()) == (["by build"], [7], ["hook"], 1)
    assert builder.seen == builder.early == []
    assert (type(copy), type(copy[0])) == receiver.classes


def test_a_rank_whose_build_differs_is_told_so():
    with pytest.raises(rankrun.InvalidError, match="give every rank the same build"):
        receive(pack_result(make_script().build), lambda: None)


def test_a_class_of_the_main_module_goes_by_name_beside_a_lambda(monkeypatch):
    def define():
        kind = type("Net", (), {"__module__": "__main__"})
        monkeypatch.setattr(sys.modules["__main__"], "Net", kind, raising=False)
        return kind

    define()
    packed = pack_result(lambda: (sys.modules["__main__"].Net(), lambda: 1))
    own = define()
    assert type(receive(packed, lambda: None)[0]) is own


def negated_forward(self, batch):
    return -self.old_forward(batch)


@pytest.mark.parametrize("has_cloudpickle", [True, False])
def test_a_patched_method_stays_patched(monkeypatch, has_cloudpickle):
    def build():
        model = nn.Identity()
        model.old_forward, model.forward = model.forward, types.MethodType(negated_forward, model)
        return model, model.old_forward

    if not has_cloudpickle:
        monkeypatch.setitem(sys.modules, "cloudpickle", None)
    model, old_forward = travel(build)
    assert (model(1), old_forward(1)) == (-1, 1)


@pytest.fixture
def forget_imports(monkeypatch):
    """Makes this process like a rank in which build never ran."""
    names, path = set(sys.modules), list(sys.path)
    monkeypatch.setattr(sys, "meta_path", list(sys.meta_path))

    def forget():
        sys.path[:] = path
        for name in set(sys.modules) - names:
            if name.startswith("repo_"):
                del sys.modules[name]

    yield forget
    forget()


@pytest.mark.parametrize("keeps_path", [True, False])
def test_modules_are_imported_from_where_build_found_them(tmp_path, forget_imports, keeps_path):
    (tmp_path / "repo_models").mkdir()
    (tmp_path / "repo_models/net.py").write_text(
        "class Net:\n    def size(self):\n        import repo_sizes\n        return repo_sizes.SIZE\n"
    )
    (tmp_path / "repo_sizes.py").write_text("SIZE = 5")
    (tmp_path / "repo_models/extra.py").write_text("SIZE = 6")

    def build():
        sys.path.insert(0, str(tmp_path))
        import repo_models.extra
        import repo_models.net

        model = repo_models.net.Net()
        model.size()
        if not keeps_path:
            sys.path.remove(str(tmp_path))
        return model, lambda: repo_models.extra.SIZE

    packed = pack_result(build)
    forget_imports()
    model, extra_size = receive(packed, build)
    assert (model.size(), extra_size(), str(tmp_path) in sys.path) == (5, 6, keeps_path)
    assert type(model) is sys.modules["repo_models.net"].Net


def test_a_mapped_array_stays_unwritable_and_an_array_of_objects_keeps_them(tmp_path):
    np.save(tmp_path / "tokens.npy", np.arange(6).reshape(2, 3).T)
    ragged = np.array([np.ones(1), np.ones(2)], dtype=object)
    tokens, ragged = travel(lambda: (np.load(tmp_path / "tokens.npy", mmap_mode="r"), ragged))
    assert type(tokens) is np.memmap and tokens.flags.f_contiguous and not tokens.flags.writeable
    assert tokens[1:].tolist() == [[1, 4], [2, 5]] and [row.tolist() for row in ragged] == [[1], [1, 1]]


TENSORS = {
    "empty": lambda: torch.empty(0, 3, dtype=torch.int16),
    "empty float8": lambda: torch.empty(0, dtype=torch.float8_e5m2),
    "0-d": lambda: torch.tensor(2.5),
    "meta": lambda: torch.empty(2, device="meta"),
    "bfloat16": lambda: torch.arange(3, dtype=torch.bfloat16),
    "channels last": lambda: torch.ones(1, 2, 3, 4).to(memory_format=torch.channels_last),
    "expanded": lambda: torch.ones(1).expand(3),
    "conjugate": lambda: torch.tensor([1j]).conj(),
    "COO": lambda: torch.eye(3).to_sparse().requires_grad_(),
    "CSR": lambda: torch.eye(3).to_sparse_csr(),
    "quantized": lambda: torch.quantize_per_channel(torch.eye(2), torch.ones(2), torch.zeros(2), 0, torch.qint8),
}


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("kind", TENSORS)
def test_every_kind_of_tensor_arrives_as_it_was(kind):
    build = TENSORS[kind]
    copy, original = receive(pack_result(build), build, "readonly"), build()
    torch.testing.assert_close(copy, original, check_stride=True)
    assert copy.requires_grad == original.requires_grad


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_quantized_tensor_stays_on_the_host():
    movable, host_only = pack_result(TENSORS["quantized"], "q").layout.make_bundles()
    assert not movable and "q" in host_only


def test_the_copy_can_be_copied_saved_and_packed_again():
    def build():
        model = nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 2), nn.Linear(1000, 1000))
        model[1].weight = model[0].weight
        return model

    model = receive(pack_result(build), build, "readonly")
    torch.save(model[:2], file := io.BytesIO())
    assert file.tell() < 10_000
    file.seek(0)
    for other in (torch.load(file, weights_only=False), deepcopy(model), travel(lambda: model)):
        assert other[1].weight is other[0].weight and torch.equal(other[0].weight, model[0].weight)
        other[0].weight.detach().zero_()


@pytest.mark.parametrize("policy", ["cow", "shared"])
def test_memory_from_a_gpu_is_downloaded_and_goes_back_unless_it_is_shared(monkeypatch, policy):
    def on_a_pretended_gpu(storage, real=spans.span_of_storage):
        return real(storage)._replace(device="cuda:0")

    for module in (spans, packing, references):
        monkeypatch.setattr(module, "span_of_storage", on_a_pretended_gpu)
    targets = []
    monkeypatch.setattr(torch.cuda, "current_device", lambda: 3)
    monkeypatch.setattr(torch.UntypedStorage, "to", lambda storage, device: targets.append(str(device)) or storage)
    packed = pack_result(lambda: torch.arange(5.0), "far")
    if policy == "shared":
        with pytest.raises(rankrun.UnsupportedError, match=r'"far" was built on a GPU.*--device cuda'):
            receive(packed, list, policy)
    else:
        assert receive(packed, list, policy).tolist() == [0, 1, 2, 3, 4] and targets == ["cuda:3"]


def test_tensors_in_slots_have_names():
    pair = dataclasses.make_dataclass("Pair", ["model", "ids"], slots=True)(nn.Linear(1, 1, bias=False), np.ones(1))
    assert [name for name, _ in tensor_names(pair, None)] == ["weight", "ids", "model.weight"]


@pytest.mark.parametrize("kind", ["lock", "TextIOWrapper", "generator"])
def test_what_cannot_travel_is_refused_by_its_path_whatever_refers_to_its_owner(kind):
    model = nn.Sequential(nn.Identity(), nn.Identity())
    model[0].owner = [model]
    with open(__file__) as file:
        model[1].source = {"lock": threading.Lock(), "TextIOWrapper": file, "generator": (x for x in ())}[kind]
        with pytest.raises(rankrun.InvalidError, match=rf"^net\.1\.source \({kind}\) cannot travel"):
            pack_result(lambda: {"words": list(map(str, range(1000))), "net": model})


def test_a_local_function_is_refused_without_cloudpickle(monkeypatch):
    monkeypatch.setitem(sys.modules, "cloudpickle", None)
    with pytest.raises(rankrun.InvalidError, match=r"^hooks\.0 \(function\) cannot travel.*need cloudpickle"):
        pack_result(lambda: {"hooks": [lambda: None]})
