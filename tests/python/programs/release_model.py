"""Releases the job's model while a view of it lives, and then drops the view."""

import ctypes

import rankrun
from rankrun._address_map import region_at


def is_mapped(address):
    page = ctypes.c_void_p(address & ~0xFFFF)
    return ctypes.CDLL(None).msync(page, ctypes.c_size_t(1), 0) == 0


job = rankrun.init()
view = job.model()["weight"].numpy()
middle = view.ctypes.data + view.nbytes // 2

job.release_model()
assert view.sum() == view.size
assert region_at(middle).names == ["weight"]  # which prepare_ddp() goes by
assert job.model()["weight"].numpy().ctypes.data == view.ctypes.data

del view
assert is_mapped(middle)
job.release_model()
assert not is_mapped(middle)
assert not region_at(middle)
try:
    job.model()
except rankrun.NoModelError as error:
    assert "released" in str(error)
else:
    raise AssertionError("the model came back")
