"""What each Python of a job does for the launcher as it starts. rankrun.pth calls install().

This is outside the package, so that a program that does not import rankrun loads nothing else. Of other modules, it
imports only those that are built into the interpreter or loaded already. That is before pytest, for which it is a
part of a plug-in, so: PYTEST_DONT_REWRITE
"""

from _rankrun_startup import debugger, exceptions, stacks

_is_installed = False


def install() -> None:
    """Only the first call counts: in a virtual environment, site runs each .pth file twice."""
    global _is_installed
    if _is_installed:
        return
    _is_installed = True
    exceptions.install()
    stacks.install()
    debugger.install()
