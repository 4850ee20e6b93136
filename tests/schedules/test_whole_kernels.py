"""Whole drawn kernels, as they are and under ``parallelize``, against plain Python."""

import pytest
from schedules.drawn_kernels import DEVICES, NATIVE, THEMES, Drawn


@pytest.mark.parametrize("theme", THEMES)
def test_schedule_gives_what_the_serial_loops_give(queue, request, theme):
    draw, effort = map(request.config.getoption, ["--draw", "--effort"])
    for example in range(effort):
        drawn = Drawn(theme, seed=1000 * draw + example)
        drawn.check(queue, "serial")
        # A schedule takes seconds to compile, so the kernels take the devices in turn.
        drawn.check(queue, list(DEVICES)[(list(THEMES).index(theme) + draw + example) % len(DEVICES)])


@pytest.mark.parametrize("theme", THEMES)
def test_c_gives_what_the_serial_loops_give(request, theme):
    draw, effort = map(request.config.getoption, ["--draw", "--effort"])
    for example in range(effort):
        form = list(NATIVE)[(list(THEMES).index(theme) + draw + example) % len(NATIVE)]
        Drawn(theme, seed=1000 * draw + example).check(None, form)
