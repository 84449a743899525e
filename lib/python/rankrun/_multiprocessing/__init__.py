"""rankrun.multiprocessing. Its connections, queues and pool use CPython's private names, so they are in _workarounds.

An item becomes a message as it is put or sent: a pickle, and a route for each block of its memory. The descriptors
that those routes need travel with it in a Unix socket, so the kernel keeps the memory, whatever the sender does next.
"""
