"""Keeps DistributedDataParallel from writing to the parts of the model that never change."""

from __future__ import annotations

from typing import TYPE_CHECKING

from rankrun._address_map import region_of
from rankrun._bundle import ModuleT
from rankrun._errors import InvalidError
from rankrun._job import init
from rankrun._node_check import check_nodes_agree
from rankrun._workarounds.modules import ddp_ignored_names, named_tensors, set_ddp_ignored_names
from rankrun._workarounds.patches import follow_ddp_construction

if TYPE_CHECKING:
    import torch


def _is_exempt(module: torch.nn.Module, name: str, tensor: torch.Tensor) -> bool:
    import torch

    region = region_of(tensor)
    if not (region and region.from_job):
        return False
    policy = region.policy
    if not isinstance(tensor, torch.nn.Parameter):
        # Running statistics change as they train, and DDP's broadcast is what keeps the ranks' copies equal.
        is_statistic = getattr(module.get_submodule(name.rpartition(".")[0]), "track_running_stats", False)
        return not (is_statistic and policy in ("cow", "clone"))
    if tensor.requires_grad and policy in ("shared", "readonly"):
        harm = "every rank's optimizer would step the one copy" if policy == "shared" else "it cannot be written"
        raise InvalidError(f'parameter "{name}" is trainable but {policy}, so {harm}; freeze it, or make it cow')
    return not tensor.requires_grad


def prepare_ddp(module: ModuleT) -> ModuleT:
    """Keeps DDP's broadcasts off the frozen tensors that came from the job, and returns the module.

    Call it on the outermost module, after freezing and just before wrapping; and again before each later wrapping.
    """
    # An earlier call's exemptions are dropped: such a parameter may be trainable now, and DDP would not average it.
    ignored_by_user = ddp_ignored_names(module) - getattr(module, "_rankrun_exempted", set())
    ignored = ignored_by_user | {name for name, tensor in named_tensors(module) if _is_exempt(module, name, tensor)}
    exempted = vars(module)["_rankrun_exempted"] = ignored - ignored_by_user
    set_ddp_ignored_names(module, ignored)
    if exempted and init().world_size > init().local_size:
        follow_ddp_construction(_compare_exempted)  # and not here, where there may be no process group yet
    return module


def _compare_exempted(module: torch.nn.Module, group: torch.distributed.ProcessGroup, device: torch.device) -> None:
    """DDP's broadcast would have made the nodes agree. Each tensor is read once, however often it is wrapped."""
    exempted: set[str] = getattr(module, "_rankrun_exempted", set())
    new = exempted - getattr(module, "_rankrun_compared", set())
    if tensors := {
        name: tensor for name, tensor in (*module.named_parameters(), *module.named_buffers()) if name in new
    }:
        check_nodes_agree(tensors, group, device)
        vars(module)["_rankrun_compared"] = exempted
