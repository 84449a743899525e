"""Meets at the store's port as torch.distributed does, without the cost of importing it.

Rank 0 binds the port only after a line on stdin, and holds it until stdin ends, so a test decides how jobs overlap.
"""

import os
import socket
import sys

if os.environ["RANK"] == "0":
    print(os.environ["MASTER_PORT"])
    sys.stdin.readline()
    with socket.create_server((os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"]))):
        print("bound")
        sys.stdin.read()
