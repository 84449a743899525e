import ctypes
import logging
import os
import signal
import time
import warnings

import pytest

import rankrun

under_fork = pytest.mark.rankrun(start_methods="fork")


@pytest.mark.rankrun(nprocs=3)
def test_passes():
    job = rankrun.init()
    print(job.rank, "of", job.world_size)


@pytest.mark.rankrun(nprocs=2)
def test_asserts():
    job = rankrun.init()
    print("before")
    logging.warning("this was logged")
    assert [1, 2 + 3 * job.rank] == [1, 2]
    job.barrier()


@pytest.mark.rankrun
def test_skips_while_a_peer_waits():
    if rankrun.init().rank == 1:
        pytest.skip("not today")
    stuck_here()


@pytest.mark.rankrun
def test_crashes():
    if rankrun.init().rank == 1:
        ctypes.string_at(0)
    rankrun.init().barrier()


def stuck_here():
    time.sleep(600)


@pytest.mark.rankrun(timeout=1)
def test_hangs():
    if rankrun.init().rank == 1:
        stuck_here()
    rankrun.init().barrier()


@under_fork
def test_uses_conftests_explanation(square):
    assert square == 1


@under_fork
@pytest.mark.xfail(raises=KeyError)
def test_raises_as_expected():
    raise KeyError


@under_fork
@pytest.mark.xfail(raises=ValueError)
def test_raises_something_else():
    raise KeyError


class TwoPartError(Exception):
    def __init__(self, text, _):
        super().__init__(text)


@under_fork
@pytest.mark.xfail(raises=TwoPartError)
def test_raises_what_cannot_be_unpickled():
    raise TwoPartError("one", "two")


class SlowToShow:
    """The first time that pytest shows it in rank 0, rank 1 fails and exits, and the launcher stops the job."""

    is_waiting = False

    def __repr__(self):
        if self.is_waiting:
            self.is_waiting = False
            rankrun.init().barrier()
            signal.sigwait([signal.SIGTERM])
            signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGTERM])
            signal.raise_signal(signal.SIGTERM)
        return "slow"


@under_fork
@pytest.mark.parametrize("argument", [SlowToShow()])
def test_is_explained_while_a_peer_exits(argument):
    job = rankrun.init()
    if job.rank == 0:
        argument.is_waiting = True
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
    else:
        job.barrier()
    assert [job.rank] == [2]


@under_fork
def test_gives_up():
    pytest.xfail("known")


@under_fork
def test_leaves_early():
    os._exit(0)


@under_fork
def test_warns():
    warnings.warn("from every rank", stacklevel=1)


@under_fork
@pytest.mark.filterwarnings("error")
def test_has_a_warning_as_an_error():
    warnings.warn("careful", stacklevel=1)


@pytest.mark.rankrun(start_methods="fork", policy="clon")
def test_has_a_bad_policy():
    pytest.fail("the job was to be refused")


@pytest.mark.parametrize("ranks", [pytest.param(3, marks=pytest.mark.rankrun(3))])
def test_has_a_mark_on_one_parameter(ranks):
    assert rankrun.init().world_size == ranks
