"""The schedule for whole kernels: any loops, with any reductions inside, around and beside each other.

The kernel becomes a tree (``reading``), which is rewritten (``rewrites``, ``repeats``) and cut into launches
(``staging``). Each launch gets a plan (``planning``), and a worker writes it as loopy IR again (``cpu``, ``gpu``).
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import loopy as lp
import numpy as np
import pymbolic.primitives as p

from argred.compat.domains import universe
from argred.compat.names import flatten
from argred.ir.expressions import substitute
from argred.schedules.general.cpu import CpuWorker
from argred.schedules.general.gpu import GpuWorker
from argred.schedules.general.planning import LaunchPlanner
from argred.schedules.general.reading import read_kernel
from argred.schedules.general.repeats import with_kept_results
from argred.schedules.general.rewrites import improve
from argred.schedules.general.scopes import deciding_winners
from argred.schedules.general.staging import HostLoop, Stage, launches_in, stage_tree
from argred.schedules.general.tree import Body, signed, uses
from argred.schedules.table import Machine
from argred.schedules.writer import Bindings, Writer


@dataclass(frozen=True)
class PlannedKernel:
    """A kernel's tree, and the launches that run it."""

    tree: Body
    stages: Sequence[Stage]
    planner: LaunchPlanner

    @classmethod
    def of(cls, kernel: lp.LoopKernel, callables: Any, machine: Machine, sizes: Mapping[str, int]) -> PlannedKernel:
        """Plan a typed kernel in the step form, or raise :class:`~reading.UnreadableError`."""
        tree, variables = read_kernel(kernel, callables, sizes)
        planner = LaunchPlanner(machine, variables, sizes)
        tree, _ = with_kept_results(improve(tree, variables), variables, planner.prices.cached)
        return cls(tree, stage_tree(tree, planner), planner)

    def write(self, callables: Any) -> tuple[lp.LoopKernel, Any]:
        """The scheduled kernel, and *callables* with those that it adds."""
        variables = self.planner.variables
        old = variables.kernel
        constants = {name: tv for name, tv in old.temporary_variables.items() if name not in variables.temporaries}
        bare = {"instructions": [], "domains": [universe([], old.all_params() & old.arg_dict.keys())], "inames": {}}
        w = Writer(old.copy(**bare, temporary_variables=constants, loop_priority=frozenset()), callables)
        passed = {name for plan, _ in launches_in(self.stages) for name in self._passed(plan)}
        for name in sorted(passed):
            w.fresh_name.add_name(name)
            w.temporaries[name] = variables[name].copy(address_space=lp.AddressSpace.GLOBAL)
        self._write_stages(w, self.stages, {})
        if all(isinstance(stage, HostLoop) for stage in self.stages):  # loopy's host code needs an event to return
            w.global_barrier()
            w.let("done", 0, np.int32)
        return w.replace_body(()), w.callables

    def _passed(self, plan: Any) -> set[str]:
        """The arrays that a launch shares with others."""
        variables = self.planner.variables
        names = uses(plan.body).union(*(row.operands for row in plan.rows)) - plan.own
        return {name for name in names & variables.temporaries.keys() if variables.is_array(name)}

    def _write_stages(self, w: Writer, stages: Sequence[Stage], at: Bindings) -> None:
        for number, stage in enumerate(stages):
            if number:
                w.global_barrier()
            if isinstance(stage, HostLoop):
                loop = stage.loop
                iname = w.new_iname(loop.iname, flatten(substitute(signed(loop.length), at)))
                with w.inside(iname):
                    value = flatten(substitute(loop.start, at) + p.Variable(iname))
                    self._write_stages(w, stage.stages, {**at, loop.iname: value})
                    w.global_barrier()
            else:
                worker = GpuWorker if self.planner.is_gpu else CpuWorker
                worker(w, self.planner.variables, stage, at, self._exact).write()

    @cached_property
    def _exact(self) -> frozenset[str]:
        return deciding_winners(self.tree, self.planner.variables)
