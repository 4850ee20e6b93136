"""A launch whose groups wait for each other, and count how many run at once."""

import ctypes
import time

import numpy as np

from argred.backends.c.compiler import load_library
from argred.backends.c.threads import crew

SOURCE = """
#include <stdint.h>
#include <unistd.h>
struct meeting { _Atomic int64_t quorum, pause, stack, arrived, inside, most, runs[]; };
void arrive(struct meeting *m) { m->arrived++; }
void meet(struct meeting *m, int64_t group)
{
    char volatile room[m->stack + 1];
    for (int64_t k = m->stack; k >= 0; k -= 512) room[k] = 0;
    int64_t inside = ++m->inside, most = m->most;
    while (inside > most && !__atomic_compare_exchange_n((int64_t *) &m->most, &most, inside, 0, 5, 5)) {}
    arrive(m);
    for (int turn = 0; turn < 60000 && m->arrived < m->quorum; turn++) usleep(1000);
    if (m->pause) usleep(m->pause);
    m->runs[group]++;
    m->inside--;
}
"""


class Meeting:
    """No group ends before so many as *of* says have arrived, or a minute has passed. Each takes *stack* bytes."""

    def __init__(self, groups, of=1, pause=200, stack=0):
        self.library, self.memory = load_library(SOURCE), np.array([of, pause, stack, 0, 0, 0, *[0] * groups], np.int64)
        self.runs = self.memory[6:]

    @property
    def most_at_once(self):
        return self.memory[5]

    def hold(self):
        groups, function = len(self.runs), ctypes.cast(self.library.meet, ctypes.c_void_p).value
        crew().attend(max(groups - 1, 0), crew().board.lead, function, self.memory.ctypes.data, groups)
        return self

    def arrive(self):
        self.library.arrive(ctypes.c_void_p(self.memory.ctypes.data))

    def wait_for(self, count):
        deadline = time.monotonic() + 120
        while self.memory[3] < count:
            assert time.monotonic() < deadline
            time.sleep(0.001)
