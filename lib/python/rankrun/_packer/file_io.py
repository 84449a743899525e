"""Copies between raw memory and a file, at an offset."""

import ctypes
import os


def memory_at(address: int, nbytes: int) -> memoryview:
    return memoryview((ctypes.c_ubyte * nbytes).from_address(address))


def write_at(fd: int, offset_bytes: int, data: bytes | memoryview) -> None:
    rest = memoryview(data)
    while rest:
        written = os.pwrite(fd, rest, offset_bytes)
        rest, offset_bytes = rest[written:], offset_bytes + written


def read_at(fd: int, offset_bytes: int, into: memoryview) -> None:
    while into:
        count = os.preadv(fd, [into], offset_bytes)
        if count == 0:
            raise EOFError
        into, offset_bytes = into[count:], offset_bytes + count
