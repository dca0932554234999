"""A full disk is named in the run of the cell that met it."""

import pytest
from place import scripted


@pytest.mark.slow
def test_a_worker_s_full_disk_reaches_the_run(here):
    here(*scripted("batch=2", fault="full_disk"), code=1)
    tags = here.runs()[0].data.tags
    assert tags["status"] == "unavailable" and "is full" in tags["reason"]
