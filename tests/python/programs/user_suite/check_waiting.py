import time

import pytest

import rankrun


@pytest.mark.rankrun(start_methods="forkserver")
def test_waits():
    print("waiting in rank", rankrun.init().rank)
    time.sleep(600)
