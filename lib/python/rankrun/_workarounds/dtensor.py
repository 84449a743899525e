"""torch's DTensor, as JSON and back. It has no such form of its own, and its module is private before torch 2.5."""

from __future__ import annotations

import gc
import importlib
import sys
from functools import cached_property
from typing import Any

from rankrun._errors import InvalidError
from rankrun._workarounds.versions import torch_version

# Each placement's class, with the arguments that make it. FSDP2 has the strided one over tensor parallelism.
_PLACEMENTS = {"Replicate": (), "Shard": ("dim",), "Partial": ("reduce_op",), "_StridedShard": ("dim", "split_factor")}


def _package() -> str:
    return "torch.distributed._tensor" if torch_version() < (2, 5) else "torch.distributed.tensor"


def is_dtensor(tensor: object) -> bool:
    return isinstance(tensor, getattr(sys.modules.get(_package()), "DTensor", ()))


def describe(tensor: Any, label: str) -> dict[str, object]:
    """All but the local shard."""
    placements = []
    for placement in tensor.placements:
        name = type(placement).__name__
        if name not in _PLACEMENTS:
            raise InvalidError(f"{label} is a DTensor that is placed as {name}, which cannot be kept; redistribute it")
        placements.append([name, {field: getattr(placement, field) for field in _PLACEMENTS[name]}])
    mesh = _describe_mesh(tensor.device_mesh)
    return {"mesh": mesh, "placements": placements, "shape": list(tensor.shape), "stride": list(tensor.stride())}


def rebuild(local: Any, description: dict[str, Any], meshes: MeshFinder) -> Any:
    mesh = meshes.find(description["mesh"])
    package = importlib.import_module(_package())
    classes = importlib.import_module(f"{_package()}.placement_types")
    if unknown := {name for name, _ in description["placements"]} - _PLACEMENTS.keys():
        raise InvalidError(f"the kept state has a placement that this rankrun does not know: {unknown.pop()}")
    placements = [getattr(classes, name)(**fields) for name, fields in description["placements"]]
    shape, stride = sys.modules["torch"].Size(description["shape"]), tuple(description["stride"])
    return package.DTensor.from_local(local, mesh, placements, run_check=False, shape=shape, stride=stride)


def _describe_mesh(mesh: Any) -> dict[str, object]:
    return {"device_type": mesh.device_type, "ranks": mesh.mesh.tolist(), "names": list(mesh.mesh_dim_names or ())}


class MeshFinder:
    """Finds the program's own meshes, of which torch keeps no list. Making one anew would be a collective."""

    @cached_property
    def _meshes(self) -> list[tuple[dict[str, object], Any]]:
        mesh_class = importlib.import_module("torch.distributed.device_mesh").DeviceMesh
        return [(_describe_mesh(each), each) for each in gc.get_objects() if issubclass(type(each), mesh_class)]

    def find(self, wanted: dict[str, object]) -> Any:
        for description, mesh in self._meshes:
            if description == wanted:
                return mesh
        raise InvalidError(
            f"a kept DTensor lies on a device mesh that this program does not have, {wanted}; shard the model as "
            "before, and only then use the restored state"
        )
