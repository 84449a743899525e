"""torch's count of the in-place writes to a tensor (every tested version)."""


def write_count(tensor: object) -> int:
    """On a version that has no such count, no write is ever seen."""
    return int(getattr(tensor, "_version", 0))
