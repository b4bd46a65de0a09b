"""Training jobs on real loaders, as tests/src/loader_job.rs starts them.

A module for a family of loaders has `write`, which makes the data in `job.folder`, and
a function for each loader. The job finds the same files, behind a delay, under
`job.mount`, or in the bucket `data` at `job.endpoint`.
"""
