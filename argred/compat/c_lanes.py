"""Loops over the lanes of a vector: their tag, and the statement that stands for all of their iterations."""

from __future__ import annotations

from typing import Any

import cgen
import loopy as lp
from loopy.codegen import UnvectorizableError
from loopy.kernel.data import UnrollTag
from pytools import memoize_on_first_arg

from argred.compat.c_dialects import require
from argred.compat.c_vectors import Vectorizer


class LaneTag(UnrollTag):
    """Marks an unrolled loop from 0 that holds only assignments. They become vector operations where they can."""


def vector_statement(codegen_state: Any, insn: lp.Assignment) -> Any:
    """The statement for all lanes at the first lane, an empty one at the others, or *None* if each needs its own."""
    kernel = codegen_state.kernel
    lane = next((name for name in insn.within_inames if kernel.iname_tags_of_type(name, LaneTag)), None)
    if lane is None:
        return None
    if codegen_state.var_subst_map[lane] != 0:
        return cgen.Collection([]) if is_vectorized(kernel, insn) else None
    try:
        for other in map(kernel.id_to_insn.get, kernel.iname_to_insns()[lane] - {insn.id}):
            for writer, reader in ((insn, other), (other, insn)):
                require(reader.read_dependency_names().isdisjoint(writer.assignee_var_names()))
        statement = Vectorizer(codegen_state, insn, lane, kernel.get_constant_iname_length(lane)).statement()
    except UnvectorizableError:
        _vectorized(kernel).discard(insn.id)  # an unrolled loop around it brings the statement here again
        return None
    _vectorized(kernel).add(insn.id)
    return statement


def is_vectorized(kernel: lp.LoopKernel, insn: Any) -> bool:
    """Has the first lane of this statement been written as the statement for all lanes?"""
    return insn.id in _vectorized(kernel)


@memoize_on_first_arg
def _vectorized(kernel: lp.LoopKernel) -> set[str]:
    return set()
