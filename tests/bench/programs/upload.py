"""Gets a model onto the stand-in's GPUs, and prints when. Given a file and a count of GPUs, it uses no rankrun."""

import ctypes
import os
import sys
import time

HOST_TO_DEVICE = 1


def read_then_upload_in_turn(path, gpu_count):
    cuda = ctypes.CDLL(os.environ["RANKRUN_CUDART"])
    assert cuda.cudaGetDeviceCount(ctypes.byref(ctypes.c_int())) == cuda.cudaSetDevice(0) == 0
    size, pinned, memory = ctypes.c_size_t(os.path.getsize(path)), ctypes.c_void_p(), ctypes.c_void_p()
    assert cuda.cudaHostAlloc(ctypes.byref(pinned), size, 0) == 0
    with open(path, "rb") as file:
        file.readinto((ctypes.c_char * size.value).from_address(pinned.value))
    for gpu in range(gpu_count):
        assert cuda.cudaSetDevice(gpu) == cuda.cudaMalloc(ctypes.byref(memory), size) == 0
        assert cuda.cudaMemcpyAsync(memory, pinned, size, HOST_TO_DEVICE, None) == cuda.cudaStreamSynchronize(None) == 0


if len(sys.argv) > 1:
    read_then_upload_in_turn(sys.argv[1], int(sys.argv[2]))
else:
    import rankrun

    model = rankrun.init().model()
print(time.monotonic())
