"""The sections of the benchmark. Each gives the rows of one topic."""
