"""What rankrun.spawn hands to its ranks has no name by which another user could open it."""

import os

import numpy as np

import rankrun


def open_files():
    links = (os.path.realpath(f"/proc/self/fd/{fd}") for fd in os.listdir("/proc/self/fd"))
    return {link for link in links if not link.startswith("/proc/")}  # those are pipes and sockets


def test_spawn_passes_its_arguments_and_results_through_anonymous_files():
    earlier = open_files()
    job = rankrun.spawn(max, args=(0, np.zeros(1)), nprocs=2, join=False, policy="shared")
    opened = open_files() - earlier
    while not job.join():
        pass
    assert opened == {"/memfd:rankrun-spawn (deleted)"}
