"""Other programs' private names: where the package may use them, and what it does on a torch that it does not know."""

import ast
import re
from pathlib import Path

import pytest
import torch
from torch import nn

import rankrun
from rankrun._packer import pack, unpack
from rankrun._workarounds import distributed, modules, pickling, versions
from support import open_bundle

PACKAGE = Path(rankrun.__file__).parent
DOCUMENTED = {"_fields", "_replace", "_getframe"}  # of named tuples and of sys


def defined_names(node):
    match node:
        case ast.FunctionDef(name=name) | ast.Name(id=name, ctx=ast.Store()):
            yield name
        case ast.Attribute(value=ast.Name(id="self"), attr=name, ctx=ast.Store()):
            yield name


def used_names(node):
    match node:
        case ast.Attribute(attr=name):
            yield name
        case ast.Constant(value=str(text)) if re.fullmatch(r"\w+", text):
            yield text
        case ast.Constant(value=str(text)):
            yield from re.findall(r"\btorch\.(?:\w+\.)*(_\w+)", text)
        case ast.Import(names=aliases) | ast.ImportFrom(names=aliases):
            for alias in aliases:
                if not (path := f"{getattr(node, 'module', '')}.{alias.name}").startswith("rankrun"):
                    yield from path.split(".")


def test_only_the_workarounds_use_other_programs_private_names():
    paths = [path for path in PACKAGE.rglob("*.py") if path.parent.name != "_workarounds"]
    nodes = [(path.name, node) for path in paths for node in ast.walk(ast.parse(path.read_text()))]
    allowed = DOCUMENTED | {name for _, node in nodes for name in defined_names(node)}
    used = {(file, name) for file, node in nodes for name in used_names(node) if name not in allowed}
    assert {(file, name) for file, name in used if re.match(r"_(?!rankrun)[A-Za-z]", name)} == set()


@pytest.fixture
def unknown_torch(monkeypatch):
    monkeypatch.setattr(versions, "_TESTED_TORCH", ((1, 0), (1, 0)))
    versions.torch_passes.cache_clear()
    yield
    versions.torch_passes.cache_clear()


@pytest.mark.parametrize(
    "check",
    [
        pickling._has_quiet_typed_storage,
        modules._has_module_tables,
        modules._can_swap_tensors,
        modules._has_ddp_ignore_list,
        distributed._has_store_factory,
    ],
)
@pytest.mark.parametrize("mode", [torch.enable_grad, torch.no_grad, torch.inference_mode, lambda: torch.device("meta")])
def test_an_unknown_torch_that_behaves_like_this_one_is_trusted(unknown_torch, check, mode):
    with mode():
        assert versions.torch_passes(check)


@pytest.mark.filterwarnings("error")
def test_packing_takes_public_routes_if_the_private_ones_have_changed(monkeypatch):
    for module in (modules, pickling):
        monkeypatch.setattr(module, "torch_passes", lambda _: False)
    model = nn.Sequential(nn.BatchNorm1d(2))
    packed = pack(model)
    bundle = open_bundle(packed.layout)
    assert set(bundle) >= set(model.state_dict())
    torch.testing.assert_close(unpack(packed.pickled, bundle).value.state_dict(), model.state_dict())


def test_a_meta_module_is_refused_untouched_if_torch_cannot_swap_tensors(unknown_torch, monkeypatch):
    monkeypatch.setattr(torch._C, "_swap_tensor_impl", lambda one, other: None)
    bundle = rankrun.Bundle(nn.Linear(2, 2).state_dict(), policy="readonly")
    model = nn.Linear(2, 2, device="meta")
    with pytest.raises(rankrun.UnsupportedError, match="build the module on the CPU"):
        bundle.load_into(model)
    assert model.weight.is_meta and model.weight.requires_grad
    assert torch.equal(bundle.load_into(nn.Linear(2, 2)).weight, bundle["weight"].torch())


def test_there_is_a_warning_if_ddp_may_not_honour_its_list_of_exemptions(unknown_torch, monkeypatch):
    monkeypatch.delattr(nn.parallel.DistributedDataParallel, "_set_params_and_buffers_to_ignore_for_model")
    with pytest.warns(UserWarning, match="DDP may still write to frozen tensors"):
        modules.set_ddp_ignored_names(nn.Linear(1, 1), {"weight"})
