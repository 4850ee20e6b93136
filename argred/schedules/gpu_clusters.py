"""The schedule for a few long rows on a GPU whose groups can form clusters. It needs one launch and no scratch memory.

The groups of a cluster run at the same time on neighbouring compute units, and can write each other's local memory.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import loopy as lp
import numpy as np
import pymbolic.primitives as p
from constantdict import constantdict

from argred.compat.cuda_code import InClusters
from argred.ir.expressions import Expr, all_of, less
from argred.ordering import Candidate
from argred.schedules.arithmetic import is_known, quotient
from argred.schedules.gpu_teams import RowTeams
from argred.schedules.problem import Problem
from argred.schedules.stages import Grid, NestShape, Task
from argred.schedules.teams import Team, work_items
from argred.schedules.writer import Writer, items
from argred.sites import declare


class _ClusterBarrier(lp.ScalarCallable):
    """One half of a barrier for all work-items of a cluster, as a call instruction. Its name is that in CUDA."""

    def with_types(self, arg_id_to_dtype: Any, clbl_inf_ctx: Any) -> Any:
        return self.copy(arg_id_to_dtype=constantdict()), clbl_inf_ctx

    def emit_call_insn(self, insn: Any, target: Any, expression_to_code_mapper: Any) -> Any:
        return p.Variable(f"__{self.name}")(), False


class _SendToFirst(lp.ScalarCallable):
    """``local[k] = send(x)``, as a call instruction, stores into the local memory of the cluster's first group."""

    def with_types(self, arg_id_to_dtype: Any, clbl_inf_ctx: Any) -> Any:
        return self.copy(arg_id_to_dtype=constantdict(dict.fromkeys((0, -1), arg_id_to_dtype[0]))), clbl_inf_ctx

    def emit_call_insn(self, insn: Any, target: Any, expression_to_code_mapper: Any) -> Any:
        place = expression_to_code_mapper.address(insn.assignees[0])
        return p.Variable(self.name)(place, expression_to_code_mapper.rec(insn.expression.parameters[0], None)), False

    def generate_preambles(self, target: Any) -> Iterator[tuple[str, str]]:
        yield f"20_{self.name}", f"#define {self.name}(to, x) *(decltype(to)) __cluster_map_shared_rank(to, 0) = x"


def _barrier(w: Writer, half: str) -> None:
    w.emit(lp.CallInstruction, (), w.function(_ClusterBarrier(f"cluster_barrier_{half}"))(), name="meet_cluster")


@dataclass(frozen=True, kw_only=True)
class ClusterTeams(RowTeams):
    """Each row has a cluster of *size* groups, whose first merges their results."""

    size: int

    def grid(self, shape: NestShape) -> Grid:
        return Grid(self.size * (shape.rows if is_known(shape.rows) else self.units), 0, 0)

    def emit(self, w: Writer, task: Task, typical: NestShape, grid: Grid) -> None:
        problem, group_size = task.problem, self.tuning.group_size
        w.kernel = w.kernel.tagged(InClusters(self.size))
        with work_items(w, grid.groups, group_size) as (group, item):
            _barrier(w, "arrive_relaxed")  # a group's local memory exists only once that has started
            team, best = Team.whole_group(w, group_size, item), problem.start(w)
            row = w.small("row", quotient(group, self.size, 32))
            part = w.small("part", group - row * self.size)
            walk = self.plan_walk(w, problem, {}, self.size * group_size)
            with task.enter_row(w, row) as at:
                self.walk(w, problem, at, best, walk, w.small("worker", part * group_size + team.worker))
            team.combine(w, problem, best, "unr_hint")
            _barrier(w, "wait")
            with w.without_barriers():
                results = self._gather(w, problem, team, part, best)
                with w.when(all_of(less(team.worker, 1), less(part, 1)), "is_first"):
                    with w.loop("other", self.size - 1, "unr_hint") as other:
                        problem.keep_better(w, best, items(results, other + 1))
                    task.finish_row(w, w.point(task.rows, row, {}), best)

    def _gather(self, w: Writer, problem: Problem, team: Team, part: Expr, best: Candidate) -> Candidate:
        """Local arrays that hold, in the first group, the *best* of each group's leader."""
        results = declare(w, "gathered", problem.dtypes, (self.size,), address_space=lp.AddressSpace.LOCAL)
        with w.when(less(team.worker, 1), "is_leader"):
            places = items(results, part).fields
            for place, value, dtype in zip(places, best.fields, problem.dtypes.fields, strict=True):
                send = w.function(_SendToFirst(f"argred_send_{np.dtype(dtype).name}"))
                w.emit(lp.CallInstruction, (place,), send(value), name="send")
        _barrier(w, "arrive")
        _barrier(w, "wait")
        return results
