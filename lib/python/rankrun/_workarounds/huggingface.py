"""What transformers keeps outside a model as it makes one, and the model needs. Seen in transformers 5.27.

A name that another version lacks is skipped.
"""

from __future__ import annotations

import sys
from collections.abc import Iterable
from typing import Any, NamedTuple

# Filled by a model's constructor. Without its entry, a model returns no hidden states or attentions.
_RECORDER_REGISTRY = "_CAN_RECORD_REGISTRY"
_RECORDERS = "_can_record_outputs"
# Set on the classes of remote code. Without it, save_pretrained leaves that code out.
_AUTO_CLASS = "_auto_class"
# Set on the modules of remote code. Without it, the next load runs the module again, and so replaces its classes.
_MODULE_HASH = "__transformers_module_hash__"


class ClassState(NamedTuple):
    kind: Any
    auto_class: str | None
    module_hash: str | None
    is_registered: bool


def class_states(classes: Iterable[type]) -> list[ClassState]:
    if "transformers" not in sys.modules:
        return []
    registry = _recorder_registry()
    states = (
        ClassState(kind, _text(kind, _AUTO_CLASS), _text(_module_of(kind), _MODULE_HASH), str(kind) in registry)
        for kind in classes
    )
    return [state for state in states if any(state[1:])]


def restore_class_states(states: Iterable[ClassState]) -> None:
    for kind, auto_class, module_hash, is_registered in states:
        if auto_class:
            setattr(kind, _AUTO_CLASS, auto_class)
        if module_hash and (module := _module_of(kind)):
            vars(module).setdefault(_MODULE_HASH, module_hash)
        if is_registered:
            dict.setdefault(_recorder_registry(), str(kind), getattr(kind, _RECORDERS, None))


def _recorder_registry() -> dict[str, object]:
    registry = getattr(sys.modules.get("transformers.modeling_utils"), _RECORDER_REGISTRY, None)
    return registry if isinstance(registry, dict) else {}


def _module_of(kind: type) -> object:
    return sys.modules.get(kind.__module__)


def _text(owner: object, name: str) -> str | None:
    value = getattr(owner, "__dict__", {}).get(name)
    return value if isinstance(value, str) else None
