import os

from edgewise.jobs import run_all


def test_a_process_that_dies_fails_alone():
    results = dict(run_all(lambda number: os._exit(1) if number == 2 else -number, range(6), processes=2))
    assert "died" in str(results.pop(2))
    assert results == {number: -number for number in (0, 1, 3, 4, 5)}
