"""Has forked ranks reach torch's store as soon as rank 0 has opened it.

Forked ranks get to init_process_group within a millisecond of each other. A client that is refused then sleeps for half
a second or more before it tries again, which is several times as long as the whole restart.
"""

import functools
import os
import socket
import sys
import time
from typing import Any

_PATIENCE_S = 5.0  # after which torch's own retries take over
_FIRST_PAUSE_S = 0.0005


def hasten_clients() -> None:
    rendezvous: Any = sys.modules.get("torch.distributed.rendezvous")
    create_store = getattr(rendezvous, "_create_c10d_store", None)
    is_client = os.environ.get("RANK") != "0" and os.environ.get("TORCHELASTIC_USE_AGENT_STORE") == "False"
    if create_store is None or not is_client or os.environ.get("GROUP_RANK") != "0":
        return
    master = (os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"]))

    @functools.wraps(create_store)
    def create_store_once_open(*args: Any, **kwargs: Any) -> Any:
        if args[:2] == master and args[2:3] != (0,):  # host, port and rank
            _await_listener(master)
        return create_store(*args, **kwargs)

    rendezvous._create_c10d_store = create_store_once_open


def _await_listener(address: tuple[str, int]) -> None:
    """No event tells that a port has opened, so this tries at intervals that grow with the wait."""
    start_s = time.monotonic()
    while (waited_s := time.monotonic() - start_s) < _PATIENCE_S:
        try:
            socket.create_connection(address, timeout=_PATIENCE_S).close()
        except ConnectionRefusedError:
            time.sleep(_FIRST_PAUSE_S + waited_s / 8)
        except OSError:
            return
        else:
            return
