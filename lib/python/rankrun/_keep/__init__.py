"""`Job.keep` and `Job.restore`. A state becomes named tensors, one of which holds its structure as JSON.

The packer's pickles would run code when they are read, so they are not used here. docs/keep.md describes the format.
"""

STRUCTURE = "__structure__"
