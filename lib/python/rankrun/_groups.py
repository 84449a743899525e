"""Keeps a DistributedDataParallel from being the last owner of its process group.

The last owner joins the group's threads, and straight after a step one of Gloo's still needs the GIL to let go of its
work. The group's Python object releases the GIL as it joins them. DDP's reducer does not, so the two deadlock when a
function that has called destroy_process_group() returns. A plain script is spared only by chance: its first DDP imports
a module that keeps the group for good. In a rank, that module may have been imported before there was a group.
"""

import atexit
import gc
import sys
from typing import Any

_groups: list[object] = []
_hook: object = None


def keep_groups() -> None:
    """From now on, each DDP's group lives until the process exits. It does nothing if torch has not been imported."""
    global _hook
    if _hook is None and (modules := sys.modules.get("torch.nn.modules.module")):
        _hook = modules.register_module_module_registration_hook(_keep_group)
        atexit.register(_release_groups)


def _keep_group(parent: Any, name: str, child: object) -> None:
    if isinstance(parent, sys.modules["torch"].nn.parallel.DistributedDataParallel):
        _groups.append(vars(parent).get("process_group"))


def _release_groups() -> None:
    """A thread that asks for the GIL once the interpreter is shutting down aborts the process, so they end first."""
    if _groups:
        gc.collect()
        _groups.clear()
