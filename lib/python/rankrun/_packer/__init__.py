"""The packer turns any object into one bundle and a small pickle, and back, with ties, views and strides kept.

    packed = pack(model)
    files = packed.layout.write_bundle()
    copy = unpack(packed.pickled, bundle).value  # in a process that was given the bundle

The bundle holds the memory of the object's torch tensors and NumPy arrays, and the pickle holds all the rest. The
copy's tensors and arrays are views of the bundle that unpack() is given, so they follow that bundle's policies.

A queue's items follow the rules of multiprocessing's pickler, so rankrun._multiprocessing has a pickler of its own.
It uses this package's references, layout and unpacking.
"""

from rankrun._packer.names import tensor_names
from rankrun._packer.packing import Packed, has_cloudpickle, pack, pickle_with_tensors
from rankrun._packer.same_program import SameProgram
from rankrun._packer.unpacking import Unpacked, unpack

__all__ = [
    "Packed",
    "SameProgram",
    "Unpacked",
    "has_cloudpickle",
    "pack",
    "pickle_with_tensors",
    "tensor_names",
    "unpack",
]
