"""The pytest plug-in, which runs a marked test's body in every rank of a job.

pytest loads it in every run, so it is outside the package, and imports that only for a marked test.
"""
