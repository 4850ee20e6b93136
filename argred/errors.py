"""The errors that argred raises for a mistake by its user, and its warnings."""

from __future__ import annotations

import warnings
from inspect import currentframe
from traceback import walk_stack

from loopy import LoopyError


class ArgredError(LoopyError):
    """A mistake in a kernel or a call. The message names the instruction and the cure."""


class DtypeError(ArgredError, TypeError):
    """Values of a type that the rules give no order for."""


class ArgumentError(ArgredError, ValueError):
    """An argument with a value that makes no sense."""


class SerialScheduleWarning(UserWarning):
    """From :func:`parallelize`: the hints say that a loop nest is large, and it stays with one worker."""


def instruction_error(insn_id: str | None, problem: str, cure: str) -> ArgredError:
    return ArgredError(f"instruction '{insn_id}': {problem}. {cure}.")


def warn_user(message: str) -> None:
    """Give a ``RuntimeWarning`` that points to the user's call."""
    is_ours = [str(frame.f_globals.get("__name__")).startswith("argred.") for frame, _ in walk_stack(currentframe())]
    warnings.warn(message, RuntimeWarning, stacklevel=1 + [*is_ours, False].index(False))
