"""A checkpoint gives the values that from_pretrained() gives, and is found where huggingface_hub looks."""

import json
import os
import pwd
import sys

import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file

import rankrun
from support import RANKRUN, run

INDEX = "model.safetensors.index.json"
COMMIT = "1" * 40


def save(folder, seed=0, **options):
    torch.manual_seed(seed)
    config = transformers.GPT2Config(n_layer=1, n_embd=8, n_head=1, n_positions=4, vocab_size=16)
    transformers.GPT2Model(config).save_pretrained(folder, **options)


def edit_json(path, change):
    document = json.loads(path.read_text())
    change(document)
    path.write_text(json.dumps(document))


def cached_snapshot(cache, revision="main"):
    repository = cache / "models--org--name"
    (repository / "refs" / revision).parent.mkdir(parents=True)
    (repository / "refs" / revision).write_text(COMMIT)
    (repository / "snapshots" / COMMIT).mkdir(parents=True)
    return repository / "snapshots" / COMMIT


def assert_loads_as_transformers(bundle, name, **options):
    model, found = transformers.GPT2Model.from_pretrained(name, output_loading_info=True, **options)
    expected = {key: value for key, value in model.state_dict().items() if key not in found["missing_keys"]}
    torch.testing.assert_close(bundle.torch(), expected, rtol=0, atol=0)


def omit_from_index(folder):
    edit_json(folder / INDEX, lambda index: index["weight_map"].pop("ln_f.bias"))


def drop_from_shard(folder):
    shard = folder / json.loads((folder / INDEX).read_text())["weight_map"]["ln_f.bias"]
    save_file({name: value.clone() for name, value in load_file(shard).items() if name != "ln_f.bias"}, shard)


def overlay(shard):
    def add(folder):
        save_file({"ln_f.bias": torch.full([8], 7.0)}, folder / shard)
        edit_json(folder / INDEX, lambda index: index["weight_map"].update({"ln_f.bias": shard}))

    return add


@pytest.mark.parametrize(
    "change", [omit_from_index, drop_from_shard, overlay("added.safetensors"), overlay("patch.safetensors")]
)
def test_an_index_that_differs_from_its_shards_loads_with_a_warning(change, tmp_path):
    save(tmp_path, max_shard_size=2000)
    change(tmp_path)
    with pytest.warns(UserWarning, match='tensor "ln_f.bias"') as warnings:
        bundle = rankrun.load(tmp_path)
    assert warnings[0].filename == __file__
    assert 'tensor "ln_f.bias"' in run(RANKRUN, "--model", tmp_path, "true").stderr
    if transformers.__version__.startswith("4.") and change in (omit_from_index, drop_from_shard):
        pytest.skip("transformers 4 takes its list of missing keys from the index, and not from what it loaded")
    assert_loads_as_transformers(bundle, tmp_path)


def test_config_json_may_name_other_weights(tmp_path):
    save(tmp_path / "newer", seed=1)
    save(tmp_path)
    settings = {"limit": float("inf"), "transformers_weights": "newer/model.safetensors"}
    edit_json(tmp_path / "config.json", lambda config: config.update(settings))
    assert_loads_as_transformers(rankrun.load(tmp_path), tmp_path)


@pytest.mark.parametrize(
    ("path", "options"),
    [
        ("", {}),
        ("/part", {"subfolder": "part"}),
        ("/model.fp16.safetensors", {"variant": "fp16"}),
        ("/model.safetensors.index.ema.json", {"variant": "ema"}),
        ("/lone", {"subfolder": "lone", "variant": "ema"}),
    ],
)
def test_a_hub_name_reaches_revisions_subfolders_and_variants(path, options, tmp_path, monkeypatch):
    snapshot = cached_snapshot(tmp_path, "refs/pr/3")
    save(snapshot, seed=1)
    save(snapshot, seed=2, variant="fp16")
    save(snapshot, seed=3, variant="ema", max_shard_size=2000)
    save(snapshot / "part", seed=4)
    save(snapshot / "lone", seed=5, variant="ema", max_shard_size=2000)
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path))
    bundle = rankrun.load(f"hf:org/name{path}@refs/pr/3")
    where = {"revision": "refs/pr/3", "cache_dir": tmp_path, "local_files_only": True}
    assert_loads_as_transformers(bundle, "org/name", **where, **options)


@pytest.mark.parametrize(
    "variables",
    [
        {"XDG_CACHE_HOME": "~/$PART"},
        {"HF_HOME": "$OUTER/${PART}s/$MISSING", "OUTER": "~/$PART"},
        {"HF_HOME": "", "XDG_CACHE_HOME": "unused"},
        {"HF_HOME": "unused", "HUGGINGFACE_HUB_CACHE": "~no-such-user/$OUTER", "OUTER": "$PART"},
        {"HUGGINGFACE_HUB_CACHE": "unused", "HF_HUB_CACHE": "~{user}/{up}{folder}/cache"},
    ],
)
def test_the_cache_is_where_huggingface_hub_has_it(variables, tmp_path, monkeypatch):
    account = pwd.getpwuid(os.getuid())
    if "{user}" in str(variables) and not os.access(account.pw_dir, os.X_OK):
        pytest.skip("this user has no home folder")
    parts = {"{user}": account.pw_name, "{up}": "../" * 8, "{folder}": str(tmp_path)}
    for name in ("HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE", "HF_HOME", "XDG_CACHE_HOME"):
        monkeypatch.delenv(name, raising=False)
    for name, value in ({"HOME": str(tmp_path), "PART": "part"} | variables).items():
        for part, replacement in parts.items():
            value = value.replace(part, replacement)
        monkeypatch.setenv(name, value)
    monkeypatch.chdir(tmp_path)
    cache = run(sys.executable, "-c", "from huggingface_hub import constants; print(constants.HF_HUB_CACHE)").stdout
    save_file({"a": torch.ones(1)}, cached_snapshot((tmp_path / cache.strip()).resolve()) / "model.safetensors")
    assert list(rankrun.load("hf:org/name")) == ["a"]
