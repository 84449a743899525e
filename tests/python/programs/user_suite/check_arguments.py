import collections
import os
import threading
import time
import unittest

import pytest

import rankrun

pytestmark = pytest.mark.rankrun(start_methods=["fork"])
Pair = collections.namedtuple("Pair", "left right")
CHANGES = []

if os.environ.get("SLOW_START"):
    time.sleep(2.5)


@pytest.fixture
def variable(monkeypatch):
    monkeypatch.setenv("FROM_FIXTURE", "yes")


@pytest.fixture
def slow_start(monkeypatch):
    monkeypatch.setenv("SLOW_START", "yes")


@pytest.fixture
def lock():
    return threading.Lock()


@pytest.fixture
def checkpoint(tmp_path):
    rankrun.Bundle({"base": b"ab", "head": b"c"}).save(tmp_path / "model.safetensors")
    return tmp_path / "model.safetensors"


@pytest.mark.parametrize(("shape", "double"), [(Pair(1, 2), lambda x: 2 * x), (Pair(3, 6), lambda x: x + x)])
def test_gets_parameters_and_fixtures(shape, double, square, tmp_path, variable, monkeypatch, rankrun_start_method):
    job = rankrun.init()
    assert (type(shape), double(shape.left), square.side) == (Pair, shape.right, 2)
    assert (os.environ["FROM_FIXTURE"], rankrun_start_method) == ("yes", "fork")
    monkeypatch.chdir(tmp_path)
    (tmp_path / str(job.rank)).touch()
    job.barrier()
    assert sorted(os.listdir()) == ["0", "1"]


@pytest.mark.rankrun(model="checkpoint", policy=["readonly", "head=clone"])
def test_gets_the_model(checkpoint):
    assert [tensor.policy for tensor in rankrun.init().model().values()] == ["readonly", "clone"]


@pytest.mark.rankrun(start_methods="spawn", timeout=2)
def test_is_slow_to_start(slow_start):
    assert os.environ["SLOW_START"]


class TestOuter:
    class TestInner:
        @classmethod
        def setup_class(cls):
            cls.for_class = 1

        def setup_method(self):
            self.for_method = 2

        def test_has_what_was_set_up(self):
            assert (self.for_class, self.for_method, rankrun.init().world_size) == (1, 2, 2)


@pytest.mark.parametrize("turn", ["first", "second"])
def test_changes_its_process(turn):
    CHANGES.append(turn)
    assert [turn] == CHANGES


def test_wants_a_lock(lock):
    assert lock


def test_wants_recwarn(recwarn):
    assert not recwarn


def test_keeps_a_default(rankrun_start_method="its own"):
    assert rankrun_start_method == "its own"


class Unloadable:
    def __reduce__(self):
        return int, ("no number",)


@pytest.mark.parametrize("value", [Unloadable()])
def test_wants_what_cannot_be_unpickled(value):
    assert value


@pytest.mark.parametrize("anyio_backend", ["asyncio"])  # for which anyio's plug-in would run it, in pytest's process
async def test_is_async(anyio_backend):
    assert rankrun.init()


class Case(unittest.TestCase):
    def test_in_unittest(self):
        assert rankrun.init()
