"""Memory as Python and NumPy count it, which is the same on every run."""

import tracemalloc


def peak_bytes(work):
    """The most that is allocated at once while `work` runs."""
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
