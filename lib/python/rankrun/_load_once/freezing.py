"""Checks load_once's `policy`, and freezes the parameters that are readonly, with a launcher or without."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Collection, Iterable
from typing import Any

from rankrun._errors import InvalidError
from rankrun._packer import tensor_names
from rankrun._packer.spans import Span, span_of
from rankrun._rules import Rule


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
