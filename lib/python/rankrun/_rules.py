"""Reads `--policy` values. The launcher applies them: this is for what must be known before it, or without it."""

from __future__ import annotations

import re
import sys
from collections.abc import Iterable
from typing import NamedTuple

from rankrun import _native
from rankrun._errors import InvalidError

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
