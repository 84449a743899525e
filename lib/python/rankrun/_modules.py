"""Makes the parameters and buffers of a torch module views of a bundle."""

from __future__ import annotations

import warnings
from collections.abc import Collection, Iterable, Mapping
from fnmatch import fnmatchcase
from typing import TYPE_CHECKING

from rankrun import _gpu_writes
from rankrun._errors import InvalidError
from rankrun._memory import is_lazy
from rankrun._tensor import Tensor
from rankrun._workarounds.modules import check_meta_tensors_can_be_replaced, named_tensors, replace_meta_tensor

if TYPE_CHECKING:
    import torch

_NAMES_SHOWN = 8
_ADVICE = (
    "load_into neither renames nor converts; to share what the model's own loader returns, "
    "write model = rankrun.load_once(lambda: Model.from_pretrained(path)), or the like"
)


def load_into(bundle: Mapping[str, Tensor], module: torch.nn.Module, strict: bool, ignore: list[str]) -> None:
    def is_ignored(name: str) -> bool:
        return any(fnmatchcase(name, pattern) for pattern in ignore)

    targets = dict(named_tensors(module))
    pairs = _pair_names(targets, bundle, getattr(module, "base_model_prefix", None))
    skipped = {name for name in targets if is_ignored(name) or (name in pairs and is_ignored(pairs[name]))}

    # Keyed by identity, so that one name in the bundle serves all the names of a tied parameter.
    chosen: dict[int, tuple[str, Tensor]] = {}
    conflicts = []
    for name, target in targets.items():
        if name in pairs and name not in skipped:
            first, source = chosen.setdefault(id(target), (name, bundle[pairs[name]]))
            if _differ(source, bundle[pairs[name]]):
                conflicts.append(f"{first} and {name}")
    views = {name: source.torch() for name, source in chosen.values()}
    views |= _restore_slices(chosen.values(), views, targets)
    unfilled = [name for name, target in targets.items() if id(target) not in chosen]

    problems = {
        "these differ in dtype or shape": [
            f"{name} ({_describe(view)} in the bundle, {_describe(targets[name])} in the module)"
            for name, view in views.items()
            if not _fits(view, targets[name])
        ],
        "these are tied in the module but differ in the bundle; untie them, or ignore one": conflicts,
        "these would be left on the meta device; build them on the CPU": [n for n in unfilled if targets[n].is_meta],
    }
    required, paired = _saved_names(module, targets) - skipped, set(pairs.values())
    unmatched = {
        "the bundle lacks these; to keep their present values, list them in ignore": [
            name for name in unfilled if name in required
        ],
        "the module lacks these; to do without them, list them in ignore": [
            name for name in bundle if name not in paired and not is_ignored(name)
        ],
    }
    if report := _report(problems | unmatched if strict else problems):
        raise InvalidError(f"cannot load the bundle into {type(module).__name__}:{report}")
    if report := _report(unmatched):
        warnings.warn(f"load_into skips some tensors of {type(module).__name__}:{report}", stacklevel=3)
    if any(targets[name].is_meta for name in views):
        check_meta_tensors_can_be_replaced()

    for name, source in chosen.values():
        _replace_memory(targets[name], views[name], frozen=source.policy == "readonly")
    _gpu_writes.watch(targets[name] for name, source in chosen.values() if source.policy == "readonly")


def _saved_names(module: torch.nn.Module, all_names: Iterable[str]) -> set[str]:
    try:
        return set(module.state_dict(keep_vars=True))
    except TypeError:  # it, or a module in it, overrides state_dict with fewer arguments
        return set(all_names)


def _pair_names(ours: Collection[str], theirs: Collection[str], base_prefix: str | None) -> dict[str, str]:
    """Maps the module's names to the bundle's: equal names, then names that differ by a leading component."""
    pairs = {name: name for name in ours if name in theirs}
    our_rest = {name for name in ours if name not in pairs}
    their_rest = {name for name in theirs if name not in pairs}

    by_prefix: dict[str, dict[str, str]] = {}
    for name in our_rest:
        prefix, _, rest = name.partition(".")
        if rest in their_rest:
            by_prefix.setdefault(prefix, {})[name] = rest
    for name in their_rest:
        prefix, _, rest = name.partition(".")
        if rest in our_rest:
            by_prefix.setdefault(prefix, {})[rest] = name

    if base_prefix:
        return pairs | by_prefix.get(base_prefix, {})
    # If two prefixes match equally many names, as a student's and a teacher's do, neither is used.
    most = max(map(len, by_prefix.values()), default=0)
    best = [found for found in by_prefix.values() if len(found) == most]
    return pairs | best[0] if len(best) == 1 else pairs


def _restore_slices(
    sources: Iterable[tuple[str, Tensor]], views: Mapping[str, torch.Tensor], targets: Mapping[str, torch.Tensor]
) -> dict[str, torch.Tensor]:
    """Views for targets that are slices of another target. A file has them as plain ties, without their strides."""
    names_at: dict[int, list[str]] = {}
    for name, source in sources:
        if source.nbytes:
            names_at.setdefault(source._address, []).append(name)

    slices = {}
    for names in names_at.values():
        if len(names) == 1:
            continue
        dense = [name for name in names if not is_lazy(targets[name]) and not targets[name].is_sparse]
        wholes = {  # torch has one Python object for each storage, which hashes by identity
            targets[name].untyped_storage(): views[name]
            for name in dense
            if _fits(views[name], targets[name]) and _fills_its_storage(targets[name])
        }
        for name in dense:
            part = targets[name]
            whole = wholes.get(part.untyped_storage())
            if whole is not None and whole.dtype == part.dtype:
                slices[name] = whole.as_strided(part.shape, part.stride(), part.storage_offset())
    return slices


def _fills_its_storage(tensor: torch.Tensor) -> bool:
    return tensor.is_contiguous() and tensor.nbytes == tensor.untyped_storage().nbytes()


def _differ(one: Tensor, other: Tensor) -> bool:
    import torch

    if (one.dtype, one.shape) != (other.dtype, other.shape):
        return True
    # Shared tensors are not compared, since another rank may already be training them.
    if one._address == other._address or "shared" in (one.policy, other.policy):
        return False
    ours, theirs = (tensor.torch().reshape(-1).view(torch.uint8) for tensor in (one, other))
    return not torch.equal(ours, theirs.to(ours.device))


def _fits(view: torch.Tensor, target: torch.Tensor) -> bool:
    return view.dtype == target.dtype and (is_lazy(target) or view.shape == target.shape)


def _replace_memory(target: torch.Tensor, view: torch.Tensor, frozen: bool) -> None:
    """Gives `target` the memory of `view`. It stays the same object, since optimizers and tied layers refer to it."""
    if is_lazy(target):
        target.materialize((0,))  # type: ignore[attr-defined]
    if frozen:
        target.requires_grad_(False)
    if target.is_meta:
        replace_meta_tensor(target, view)
    else:
        target.data = view


def _describe(tensor: torch.Tensor) -> str:
    return f"{str(tensor.dtype).removeprefix('torch.')} {'of any shape' if is_lazy(tensor) else list(tensor.shape)}"


def _report(problems: Mapping[str, list[str]]) -> str:
    """An indented line for each problem that has names, and then the advice; or nothing."""
    lines = [f"{problem}: {_abridge(names)}" for problem, names in problems.items() if names]
    return "\n  ".join(["", *lines, _ADVICE]) if lines else ""


def _abridge(names: list[str]) -> str:
    more = f" and {len(names) - _NAMES_SHOWN} more" if len(names) > _NAMES_SHOWN else ""
    return ", ".join(names[:_NAMES_SHOWN]) + more
