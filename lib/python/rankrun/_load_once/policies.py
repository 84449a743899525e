"""Reads load_once's `policy`, and freezes the parameters that are readonly.

Under a launcher, it is the launcher that applies the rules. They are read here too, so that a mistake shows before a
long build, and so that they mean the same with no launcher.
"""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Callable, Collection, Iterable
from typing import Any, NamedTuple

from rankrun import _native
from rankrun._errors import InvalidError
from rankrun._packer import tensor_names
from rankrun._packer.spans import Span, span_of

_RULE = re.compile(r"(?:(?P<ranks>[\d, -]+):)?(?:\s*(?P<pattern>\S.*?)\s*=)?\s*(?P<policy>\w+)\s*")
_RANGE = re.compile(r" *(\d+) *(?:(-) *(\d*) *)?")
_POLICIES = ("cow", "clone", "readonly", "shared")


class Rule(NamedTuple):
    text: str
    ranks: tuple[range, ...]  # empty for all
    pattern: str | None
    policy: str

    def matches(self, names: Iterable[str]) -> bool:
        return self.pattern in (None, "*") or any(_native.matches(str(self.pattern), name) for name in names)


def parse_rules(policy: str | Iterable[str] | None) -> tuple[Rule, ...]:
    return tuple(map(_parse_rule, [policy] if isinstance(policy, str) else policy or ()))


def _parse_rule(text: object) -> Rule:
    parts = _RULE.fullmatch(text) if isinstance(text, str) else None
    ranges = [_RANGE.fullmatch(item) for item in parts["ranks"].split(",")] if parts and parts["ranks"] else []
    if not parts or parts["policy"].lower() not in _POLICIES or not all(ranges):
        raise InvalidError(
            f"cannot read the policy {text!r}; write [RANKS:][PATTERN=]POLICY, where POLICY is cow, clone, readonly or "
            'shared: "readonly", or ["readonly", "head.*=clone"]'
        )
    ranks = tuple(_to_range(*each.groups()) for each in ranges if each)
    return Rule(parts[0], ranks, parts["pattern"], parts["policy"].lower())


def _to_range(first: str, dash: str | None, last: str | None) -> range:
    return range(int(first), int(last or (sys.maxsize if dash else first)) + 1)


def check_patterns(rules: Iterable[Rule], names: Collection[str]) -> None:
    for rule in rules:
        if not rule.matches(names):
            example = f'it must match a whole name, such as "{next(iter(names))}"' if names else "there are none"
            raise InvalidError(f'pattern "{rule.pattern}" matches no tensor of what build returned; {example}')


def freeze_by_rules(value: object, name: str | None, rules: Collection[Rule]) -> None:
    """With no launcher: freezes what a launcher would have made readonly for this rank."""
    names_of: dict[Span, list[str]] = {}
    named = tensor_names(value, name) if rules else []
    for tensor_name, tensor in named:
        if span := span_of(tensor):
            names_of.setdefault(span, []).append(tensor_name)
    check_patterns(rules, [each for names in names_of.values() for each in names])
    rank = int(os.environ.get("RANK", 0))
    own = [rule for rule in rules if not rule.ranks or any(rank in ranks for ranks in rule.ranks)]
    strongest_first = sorted(own, key=lambda rule: (bool(rule.ranks), bool(rule.pattern)))[::-1]

    def is_readonly(span: Span) -> bool:
        return next((rule.policy for rule in strongest_first if rule.matches(names_of[span])), "cow") == "readonly"

    if own:
        freeze((tensor for _, tensor in named), is_readonly)


def freeze(objects: Iterable[Any], is_readonly: Callable[[Span], bool]) -> None:
    torch: Any = sys.modules.get("torch")
    for each in objects if torch else ():
        if issubclass(type(each), torch.nn.Parameter) and (span := span_of(each)) and is_readonly(span):
            each.requires_grad_(False)
