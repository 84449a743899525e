"""Takes GPU tensors through DLPack as a framework would, and reads them with the CUDA runtime in RANKRUN_CUDART."""

import ctypes
import os
from ctypes import POINTER, c_char_p, c_int32, c_int64, c_size_t, c_uint8, c_uint16, c_uint32, c_uint64, c_void_p

import numpy as np

DEVICE_TO_HOST = 2


class ManagedTensor(ctypes.Structure):
    """DLPack's DLManagedTensorVersioned."""

    _fields_ = (
        *(("major", c_uint32), ("minor", c_uint32), ("context", c_void_p), ("deleter", c_void_p), ("flags", c_uint64)),
        *(("data", c_void_p), ("device", c_int32 * 2), ("ndim", c_int32)),
        *(("code", c_uint8), ("bits", c_uint8), ("lanes", c_uint16)),
        *(("shape", POINTER(c_int64)), ("strides", POINTER(c_int64)), ("byte_offset", c_uint64)),
    )


def consume(capsule):
    get_pointer = ctypes.PYFUNCTYPE(c_void_p, ctypes.py_object, c_char_p)(("PyCapsule_GetPointer", ctypes.pythonapi))
    view = ManagedTensor.from_address(get_pointer(capsule, b"dltensor_versioned"))
    assert (view.lanes, view.byte_offset) == (1, 0)
    host = np.empty(view.shape[: view.ndim], dtype={(1, 8): np.uint8, (2, 32): np.float32}[view.code, view.bits])

    runtime = ctypes.CDLL(os.environ["RANKRUN_CUDART"])
    assert runtime.cudaSetDevice(view.device[1]) == 0
    arguments = c_void_p(host.ctypes.data), c_void_p(view.data), c_size_t(host.nbytes), DEVICE_TO_HOST, None
    assert runtime.cudaMemcpyAsync(*arguments) == runtime.cudaDeviceSynchronize() == 0
    return {"device": list(view.device), "read_only": view.flags, "values": host.tolist()}
