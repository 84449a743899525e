"""Says which policies would let load_state_dict write the readonly tensors that it was refused."""

from __future__ import annotations

import glob
import itertools
import shlex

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
    has_model = any(region.is_model for region in all_regions())
    if has_model and not any(region.is_model for region in changed.values()):  # which a flag's pattern must match
        spell, place = _as_strings, "to the end of load_once's policy, and drop any rule of the job that beats it"
    else:
        spell, place = _as_flags, "after the job's other policies"
    rules, wider_rules = _rules_for(changed), _rules_for(changed | absent)
    fixes = [f"add {spell(rules)} {place}"]
    if wider_rules != rules:
        fixes.append(f"if the checkpoint has more parts, add {spell(wider_rules)} instead")
    return fixes


def _rules_for(regions: dict[str, Region]) -> list[str]:
    """Rules that make them cow in all ranks. With both ranks and a pattern, a rule beats every earlier one."""
    names = {region.name_for(key) for key, region in regions.items() if region.from_job}
    shared = [
        name for region in all_regions() if region.from_job and region.policy == "shared" for name in region.names
    ]
    return [f"0-:{pattern}=cow" for pattern in _patterns_for(sorted(names), shared)]


def _as_flags(rules: list[str]) -> str:
    return " ".join(f"--policy {shlex.quote(rule)}" for rule in rules)


def _as_strings(rules: list[str]) -> str:
    return ", ".join(map(repr, rules))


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
