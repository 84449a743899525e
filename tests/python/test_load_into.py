"""Bundle.load_into."""

import pytest
import safetensors.torch
import torch
from torch import nn

import rankrun


class Body(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(5, 3)
        self.norm = nn.BatchNorm1d(3)


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = Body()
        self.head = nn.Linear(3, 5, bias=False)
        self.head.weight = self.body.embed.weight

    def forward(self, tokens):
        return self.head(self.body.norm(self.body.embed(tokens)))


@pytest.mark.parametrize("device", ["cpu", "meta"])
def test_parameters_and_buffers_become_views_and_keep_their_identity(device):
    original = Model()
    bundle = rankrun.Bundle(original.state_dict())
    with torch.device(device):
        model = Model()
    weight = model.head.weight
    weight.note = "kept"
    optimizer = torch.optim.SGD(model.parameters(), lr=1)

    assert bundle.load_into(model) is model
    assert model.head.weight is weight is model.body.embed.weight
    assert type(weight) is nn.Parameter and weight.note == "kept"
    for name, tensor in model.state_dict().items():
        assert tensor.data_ptr() == bundle[name].torch().data_ptr()
    tokens = torch.tensor([0, 1, 4])
    assert torch.equal(model(tokens), original(tokens))

    model(tokens).square().sum().backward()
    optimizer.step()
    assert not torch.equal(bundle["head.weight"].torch(), original.head.weight)


@pytest.mark.parametrize("omitted", ["head.weight", "body.embed.weight"])
def test_a_checkpoint_may_omit_a_tied_name(omitted):
    state = Model().state_dict()
    weight = state.pop(omitted)
    assert torch.equal(rankrun.Bundle(state).load_into(Model()).head.weight, weight)


def test_either_side_may_lack_the_base_models_prefix():
    body = Body()
    assert torch.equal(rankrun.Bundle(body.state_dict()).load_into(Model()).head.weight, body.embed.weight)
    loaded = rankrun.Bundle(body.state_dict(prefix="body.")).load_into(Body())
    assert torch.equal(loaded.embed.weight, body.embed.weight)


def test_a_prefix_is_not_guessed_between_two_that_fit():
    pair = nn.ModuleDict({"student": Body(), "teacher": Body()})
    with pytest.raises(rankrun.InvalidError, match=r"student\.embed\.weight.*teacher\.embed\.weight"):
        rankrun.Bundle(Body().state_dict()).load_into(pair)


@pytest.mark.parametrize("device", ["cpu", "meta"])
def test_readonly_parameters_are_frozen(device):
    model = nn.Linear(2, 2, device=device)
    rankrun.Bundle(nn.Linear(2, 2).state_dict(), policy="readonly").load_into(model)
    assert [parameter.requires_grad for parameter in model.parameters()] == [False, False]


def test_every_mismatch_is_named_and_the_module_is_untouched():
    model = nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 2))
    before = {name: tensor.clone() for name, tensor in model.state_dict().items()}
    tensors = {"0.weight": torch.ones(2, 2), "0.bias": torch.ones(3), "1.weight": torch.ones(2, 2).half()}
    with pytest.raises(rankrun.InvalidError) as caught:
        rankrun.Bundle(tensors | {"extra": torch.ones(1)}).load_into(model)
    for part in ("0.bias (float32 [3] in the bundle", "1.weight (float16 [2, 2]", "ignore: 1.bias", "ignore: extra"):
        assert part in str(caught.value)
    torch.testing.assert_close(dict(model.state_dict()), before)


@pytest.mark.filterwarnings("ignore:load_into skips")
@pytest.mark.parametrize("options", [{"strict": False}, {"ignore": ["bias", "ext*"]}])
def test_missing_and_extra_names_can_be_allowed_but_not_left_on_meta(options):
    bundle = rankrun.Bundle({"weight": torch.ones(2, 2), "extra": torch.ones(1)})
    assert bundle.load_into(nn.Linear(2, 2), **options).weight.sum() == 4
    with pytest.raises(rankrun.InvalidError, match=r"meta device.*: bias"):
        bundle.load_into(nn.Linear(2, 2, device="meta"), **options)


def test_what_is_skipped_on_either_side_is_warned_of_at_the_callers_line():
    bundle = rankrun.Bundle({"weight": torch.ones(2), "beta": torch.ones(2)})
    with pytest.warns(UserWarning, match=r"(?s)bundle lacks.*: bias\n.*module lacks.*: beta\n.*load_once") as caught:
        norm = bundle.load_into(nn.LayerNorm(2), strict=False)
    assert [warning.filename for warning in caught] == [__file__]
    assert norm.weight.data_ptr() == bundle["weight"].torch().data_ptr()


@pytest.mark.filterwarnings("error")
def test_ignored_names_omitted_ties_and_unsaved_buffers_are_not_warned_of():
    model = Model()
    model.register_buffer("cache", torch.ones(1), persistent=False)
    state = Model().state_dict() | {"extra": torch.ones(1)}
    del state["head.weight"], state["body.norm.bias"]
    rankrun.Bundle(state).load_into(model, strict=False, ignore=["extra", "*.bias"])
    assert torch.equal(model.head.weight, state["body.embed.weight"])


def test_an_error_points_to_load_once():
    with pytest.raises(rankrun.InvalidError, match=r"(?s)differ in dtype.*rankrun\.load_once\(lambda"):
        rankrun.Bundle(nn.Linear(2, 2).half().state_dict()).load_into(nn.Linear(2, 2))


def test_the_command_that_converts_a_pt_file_takes_tied_and_transposed_weights(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    original = Model()
    original.head.weight.data = torch.randn(3, 5).T
    torch.save(original.state_dict(), "model.pt")
    with pytest.raises(rankrun.InvalidError, match="load_once") as caught:
        rankrun.load("model.pt")
    exec(str(caught.value).partition("convert it with ")[2], {"rankrun": rankrun, "torch": torch, "FILE": "model.pt"})
    torch.testing.assert_close(rankrun.load("model.safetensors").load_into(Model()).state_dict(), original.state_dict())


def test_an_ignored_parameter_keeps_its_own_values():
    model = nn.Linear(2, 2)
    bias = model.bias.clone()
    rankrun.Bundle({"weight": torch.ones(2, 2), "bias": torch.ones(7)}).load_into(model, ignore="bias")
    assert torch.equal(model.bias, bias)


def test_a_recurrent_module_on_the_meta_device_loads_and_keeps_its_hooks():
    original, model, calls = nn.LSTM(2, 2), nn.LSTM(2, 2, device="meta"), []
    model.weight_ih_l0.register_hook(lambda _: calls.append("gradient"))
    model.weight_ih_l0.register_post_accumulate_grad_hook(lambda _: calls.append("accumulated"))
    output, _ = rankrun.Bundle(original.state_dict()).load_into(model)(torch.ones(1, 2))
    assert torch.equal(output, original(torch.ones(1, 2))[0])
    output.sum().backward()
    assert calls == ["gradient", "accumulated"]


def test_names_that_the_module_ties_must_agree_in_the_checkpoint():
    state = {name: tensor.clone() for name, tensor in Model().state_dict().items()}
    rankrun.Bundle(state).load_into(Model())
    state["head.weight"] += 1
    with pytest.raises(rankrun.InvalidError, match=r"tied.*: body\.embed\.weight and head\.weight"):
        rankrun.Bundle(state).load_into(Model())
    rankrun.Bundle(state).load_into(Model(), ignore="head.weight")


@pytest.mark.parametrize("device", ["cpu", "meta"])
def test_lazy_parameters_and_buffers_take_the_bundles_shapes(device):
    original = nn.Sequential(nn.Linear(3, 2), nn.BatchNorm1d(2)).eval()
    bundle = rankrun.Bundle(original.state_dict(), policy="readonly")
    lazy = nn.Sequential(nn.LazyLinear(2, device=device), nn.LazyBatchNorm1d(device=device)).eval()
    weight = lazy[0].weight
    bundle.load_into(lazy)
    assert lazy[0].weight is weight and type(weight) is nn.Parameter and not weight.requires_grad
    assert weight.data_ptr() == bundle["0.weight"].torch().data_ptr()
    batch = torch.randn(4, 3)
    assert torch.equal(lazy(batch), original(batch))


def test_lazy_tensors_are_refused_by_name_where_they_cannot_serve():
    lazy = nn.LazyLinear(2)
    with pytest.raises(rankrun.InvalidError, match='tensor "weight" is lazy'):
        rankrun.Bundle(lazy.state_dict())
    with pytest.raises(rankrun.InvalidError, match=r"weight \(float64 \[2, 3\] in the bundle, float32 of any shape"):
        rankrun.Bundle(nn.Linear(3, 2).double().state_dict()).load_into(lazy)
    assert rankrun.prepare_ddp(lazy).has_uninitialized_params()


@pytest.mark.parametrize("device", ["cpu", "meta"])
def test_slices_that_save_model_recorded_as_ties_are_slices_again(device, tmp_path):
    def build(matrix):
        module = torch.nn.Module()
        for name, view in {"matrix": matrix, "row": matrix[1], "column": matrix[:, 2]}.items():
            module.register_buffer(name, view)
        return module

    saved = build(torch.arange(9.0).view(3, 3))
    safetensors.torch.save_model(saved, tmp_path / "model")
    loaded = rankrun.load(tmp_path / "model").load_into(build(torch.zeros(3, 3, device=device)))
    for module in (saved, loaded):
        module.matrix.mul_(2)
    torch.testing.assert_close(loaded.state_dict(), saved.state_dict())
