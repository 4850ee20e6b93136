"""The least and the greatest element of each row from one read, under the schedules for one reduction.

A kernel for the least is tagged :class:`BothEnds`. Its problem then becomes a :class:`Couple`, so that a schedule holds
two candidates wherever it would hold one, and offers each load to both.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

from pytools.tag import Tag, tag_dataclass

from argred.ir.builder import Fragment
from argred.ir.expressions import with_renamed
from argred.ordering import Candidate, Comparator
from argred.schedules.couples import Couple, halves, recast
from argred.schedules.stages import Task
from argred.schedules.writer import Bindings, Writer
from argred.sites import ReductionSite

_Renames = tuple[tuple[str, str], ...]


@tag_dataclass
class BothEnds(Tag):
    """Marks a kernel that also stores the greatest. *renames* pairs each array of results with the one for that."""

    renames: _Renames


def with_both_ends(task: Task) -> Task:
    """*task*, and if its kernel asks for it, the same for the greatest."""
    for tag in task.problem.kernel.tags_of_type(BothEnds):
        least = task.problem
        greatest = replace(least, site=_MirroredSite(least.site.kernel, least.site.insn))
        tasks = [task, recast(task, _RenamedTask, problem=greatest, renames=tag.renames)]
        return recast(task, _CoupleTask, problem=Couple.from_ends(least, greatest), tasks=tasks)
    return task


class _MirroredSite(ReductionSite):
    """A site for the least, read as one for the greatest."""

    @property
    def comparator(self) -> Comparator:
        return replace(self.rules.comparator, largest=True)


@dataclass(frozen=True, eq=False, kw_only=True)
class _RenamedTask(Task):
    """A task that stores its results into other arrays."""

    renames: _Renames

    @cached_property
    def with_result(self) -> Fragment:
        fragment = super().with_result
        return replace(fragment, instructions=tuple(with_renamed(i, dict(self.renames)) for i in fragment.instructions))


@dataclass(frozen=True, eq=False, kw_only=True)
class _CoupleTask(Task):
    """The task whose problem is the couple of those of *tasks*."""

    tasks: list[Task]

    @property
    def ends(self) -> list[Task]:
        return self.tasks

    def finish_row(self, w: Writer, at: Bindings, best: Candidate) -> None:
        for end, own in zip(self.tasks, halves(best), strict=True):
            end.finish_row(w, at, own)
