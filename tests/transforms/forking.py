"""Run functions in forked processes."""

import multiprocessing


def in_children(*jobs):
    """Run each job in a process of its own, all at once, and return their exit codes."""
    children = [multiprocessing.get_context('fork').Process(target=job) for job in jobs]
    for child in children:
        child.start()
    for child in children:
        child.join()
    return [child.exitcode for child in children]
