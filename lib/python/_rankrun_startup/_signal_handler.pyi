"""The native part of stacks.py."""

SIGNAL: int

# Puts a handler in front of the one that faulthandler has just registered for SIGNAL and that descriptor.
def take_over(pipe_fd: int, /) -> None: ...

# Closes the descriptor, and returns a close-on-exec copy with a high number.
def move_high(fd: int, /) -> int: ...
