"""rankrun.multiprocessing. Its classes extend the standard library's, and use their protected members (3.10 to 3.14).

An item becomes a message as it is put or sent: a pickle, and a route for each block of its memory. The descriptors
that those routes need travel with it in a Unix socket, so the kernel keeps the memory, whatever the sender does next.
"""
