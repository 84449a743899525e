"""Says which policies would let load_state_dict write the readonly tensors that it was refused."""

from __future__ import annotations

import glob
import itertools
import shlex

from rankrun import _native
from rankrun._address_map import Region, all_regions


def explain_refusal(refused: dict[str, Region], written: dict[str, Region], absent: dict[str, Region]) -> str:
    """Each is by key of the state dict. `absent` has the readonly tensors that the state dict lacks."""
    first, *others = refused
    more = f" and {len(others)} more" if others else ""
    fixes = []
    if any(region.from_job for region in refused.values()):
        fixes += _fixes_for_job(refused | written, absent)  # what this rank may write can be readonly in another
    if not all(region.from_job for region in refused.values()):
        fixes.append('make or load its bundle with policy="cow"')
    return f'load_state_dict has other values for readonly tensor "{first}"{more}; {"; ".join(fixes)}'


def _fixes_for_job(changed: dict[str, Region], absent: dict[str, Region]) -> list[str]:
    patterns, wider_patterns = _mending_patterns(changed), _mending_patterns(changed | absent)
    if any(region.is_model for region in changed.values()) or not _reach_other_bundles(wider_patterns, changed):
        spell, place = _as_flags, "after the job's other policies"
    else:
        spell, place = _as_strings, "to the end of load_once's policy, and drop any rule of the job that beats it"
    fixes = [f"add {spell(patterns)} {place}"]
    if wider_patterns != patterns:
        fixes.append(f"if the checkpoint has more parts, add {spell(wider_patterns)} instead")
    return fixes


def _reach_other_bundles(patterns: list[str], changed: dict[str, Region]) -> bool:
    """Whether flags would also apply to the job's model, which they must match, or unfreeze another result."""
    own = {region.bundle_id for region in changed.values()}
    others = [region for region in all_regions() if region.from_job and region.bundle_id not in own]
    readonly = [name for region in others if region.policy == "readonly" for name in region.names]
    is_matched = any(_native.matches(pattern, name) for pattern in patterns for name in readonly)
    return is_matched or any(region.is_model for region in others)


def _mending_patterns(regions: dict[str, Region]) -> list[str]:
    names = {region.name_for(key) for key, region in regions.items() if region.from_job}
    shared = [
        name for region in all_regions() if region.from_job and region.policy == "shared" for name in region.names
    ]
    return _patterns_for(sorted(names), shared)


def _rule(pattern: str) -> str:
    """With both ranks and a pattern, a rule beats every earlier one."""
    return f"0-:{pattern}=cow"


def _as_flags(patterns: list[str]) -> str:
    return " ".join(f"--policy {shlex.quote(_rule(pattern))}" for pattern in patterns)


def _as_strings(patterns: list[str]) -> str:
    return ", ".join(repr(_rule(pattern)) for pattern in patterns)


def _patterns_for(names: list[str], avoided: list[str]) -> list[str]:
    """Few patterns that match all of the sorted `names`, and none of `avoided`."""
    if len(names) == 1:
        return [_escape(names[0])]
    start = _common_start(names)
    end = _common_start([name.removeprefix(start)[::-1] for name in names])[::-1]
    caught = [name for name in avoided if name.startswith(start) and name.removeprefix(start).endswith(end)]
    if not caught:
        return [f"{_escape(start)}*{_escape(end)}"]
    branches: dict[str, list[str]] = {}
    for name in names:
        branches.setdefault(name[: len(start) + 1], []).append(name)
    return [pattern for branch in branches.values() for pattern in _patterns_for(branch, caught)]


def _common_start(texts: list[str]) -> str:
    columns = zip(*texts, strict=False)
    return "".join(column[0] for column in itertools.takewhile(lambda column: len(set(column)) == 1, columns))


def _escape(text: str) -> str:
    return glob.escape(text).replace("\\", "\\\\")
