"""A rank that has done its imports, and then gets and reads the model. It prints the sum, its start and its end."""

import time

from checksum import checksum

import rankrun

job = rankrun.init()
job.barrier()
start_s = time.monotonic()
total = checksum(job.model().torch())
print(total, start_s, time.monotonic(), flush=True)
job.barrier()  # a rank that exits would take a core from those that still read
