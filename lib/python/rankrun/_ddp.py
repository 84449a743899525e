"""Keeps DistributedDataParallel from writing to the parts of the model that never change."""

from __future__ import annotations

from typing import TYPE_CHECKING

from rankrun._address_map import region_of
from rankrun._bundle import ModuleT
from rankrun._errors import InvalidError
from rankrun._job import init
from rankrun._node_check import check_nodes_agree
from rankrun._workarounds.modules import ddp_ignored_names, set_ddp_ignored_names
from rankrun._workarounds.patches import follow_ddp_construction

if TYPE_CHECKING:
    import torch


def _policy_of(view: torch.Tensor) -> str | None:
    region = region_of(view)
    return region.policy if region and region.from_job else None


def prepare_ddp(module: ModuleT) -> ModuleT:
    """Keeps DDP's broadcasts off the frozen tensors that came from the job, and returns the module.

    Call it on the outermost module, after freezing and just before wrapping; and again before each later wrapping.
    """
    # An earlier call's exemptions are dropped: such a parameter may be trainable now, and DDP would not average it.
    ignored_by_user = ddp_ignored_names(module) - getattr(module, "_rankrun_exempted", set())
    ignored = set(ignored_by_user)

    for name, parameter in module.named_parameters(remove_duplicate=False):
        policy = _policy_of(parameter)
        if parameter.requires_grad and policy in ("shared", "readonly"):
            harm = "every rank's optimizer would step the one copy" if policy == "shared" else "it cannot be written"
            raise InvalidError(f'parameter "{name}" is trainable but {policy}, so {harm}; freeze it, or make it cow')
        if policy and not parameter.requires_grad:
            ignored.add(name)

    for name, buffer in module.named_buffers(remove_duplicate=False):
        policy = _policy_of(buffer)
        # Running statistics change as they train, and DDP's broadcast is what keeps the ranks' copies equal.
        is_statistic = getattr(module.get_submodule(name.rpartition(".")[0]), "track_running_stats", False)
        if policy and not (is_statistic and policy in ("cow", "clone")):
            ignored.add(name)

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
