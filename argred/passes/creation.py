"""``make_kernel`` and ``rewrite``: the passes, as one ordered list."""

from __future__ import annotations

import contextlib
import io
import re
from collections.abc import Mapping
from typing import Any

import loopy as lp
from loopy import MOST_RECENT_LANGUAGE_VERSION
from pymbolic.primitives import Call

from argred.callables import Callee, kernels_of
from argred.compat.kernel import RewrittenKernel
from argred.compat.names import TypeInferenceMapper, make_clbl_inf_ctx
from argred.compat.targets import warn_of_build_options, with_extended_target
from argred.errors import ArgredError
from argred.ir.expressions import nodes
from argred.ir.sites import ArgResult, Site, site_ids
from argred.mappers import KeyFormulas, needs_rewriting, normalize, open_conditional
from argred.ordering import check_ties
from argred.passes.deferral import set_aside, with_outliners
from argred.passes.repairs import finish, keep_empty_rows, mark_ragged
from argred.passes.splitting import separate_loops

Orders = Mapping[str, Any] | None

_CALL = r"(?:nan)?arg(?:min|max)\s*\("
_BARE_OPERAND = re.compile(rf"(\b(?:sum|product|min|max|any|all)\s*\(\s*(?:\w+|[\[(][\w\s,]+[\])])\s*,)(\s*{_CALL})")
_MENTION = re.compile(r"\b(?:nan)?arg(?:min|max)\b")


def make_kernel(
    *args: Any, ties: str = "first", outline: bool = True, orders: Orders = None, **kwargs: Any
) -> lp.TranslationUnit:
    """:func:`loopy.make_kernel`, then :func:`rewrite`. It takes the arguments of both."""
    check_ties(ties)
    kwargs.setdefault("lang_version", MOST_RECENT_LANGUAGE_VERSION)
    if len(args) > 1:
        args = (args[0], _wrap_bare_operands(args[1]), *args[2:])
    elif "instructions" in kwargs:
        kwargs["instructions"] = _wrap_bare_operands(kwargs["instructions"])
    instructions = args[1] if len(args) > 1 else kwargs.get("instructions")
    for line in _lines_of(instructions):
        if _MENTION.search(line) and _has_open_conditional(line):
            raise open_conditional(line)
    try:
        t_unit = lp.make_kernel(*args, **kwargs)
    except (lp.LoopyError, RuntimeError, TypeError, KeyError, ValueError, AssertionError) as error:
        _explain(instructions, error)
        raise
    return rewrite(t_unit, ties=ties, outline=outline, orders=orders)


def rewrite(
    t_unit: lp.TranslationUnit, *, ties: str = "first", outline: bool = True, orders: Orders = None
) -> lp.TranslationUnit:
    """Replace every arg-reduction in *t_unit* by calls to callable kernels.

    *ties* is ``"first"`` or ``"last"``. With *outline*, a reduction's whole loop moves into a callee
    where that is possible. Without, the loop stays and can be split and tagged, and the callee is
    the step that combines two candidates. Reductions that are already rewritten stay as they are.

    *orders* gives names to :class:`Order` objects, for operands such as ``by(name(a[i]))``.
    """
    check_ties(ties)
    check_unit(t_unit, "rewrite")
    rules = _rules_of({} if orders is None else orders)
    if any(isinstance(key, lp.library.reduction.ArgExtOp) for key in t_unit.callables_table):
        raise ArgredError("loopy has already realised this unit's arg-reductions. Call rewrite before that step.")
    if t_unit.state >= lp.KernelState.PREPROCESSED:
        return t_unit
    names = [kernel.name for kernel in kernels_of(t_unit) if needs_rewriting(kernel)]
    if not names and not uses_argred(t_unit):
        return t_unit

    # First, so that every callee inherits the target.
    t_unit = with_outliners(with_extended_target(t_unit, repair=finish))
    for name in names:
        warn_of_build_options(name, t_unit.target, t_unit[name].options.build_options)
        settled = set(site_ids(t_unit[name]))
        # From here on there is one spelling: an instruction in the step form.
        t_unit = normalize(t_unit, name, ties, rules)
        t_unit = t_unit.with_kernel(RewrittenKernel.of(t_unit[name]))
        new = set(site_ids(t_unit[name])) - settled
        # While the operands are still in the kernel that the user wrote.
        _check_known_types(t_unit, name, new)
        if outline:
            t_unit = set_aside(t_unit, name, new)
        # Last, because a loop that is set aside has no other user.
        t_unit = t_unit.with_kernel(mark_ragged(keep_empty_rows(separate_loops(t_unit[name]), only_ragged=True)))
    return t_unit


def generate_code(t_unit: lp.TranslationUnit) -> str:
    """The device source of *t_unit*, for its target. Arg-reductions are rewritten first."""
    return str(lp.generate_code_v2(rewrite(t_unit)).device_code())


def check_unit(t_unit: object, function: str) -> None:
    if not isinstance(t_unit, lp.TranslationUnit):
        raise ArgredError(f"{function} takes a TranslationUnit, as make_kernel returns, not a {type(t_unit).__name__}.")


def _rules_of(orders: Any) -> dict[str, KeyFormulas]:
    if not isinstance(orders, Mapping) or not all(
        isinstance(getattr(o, "_rule", None), KeyFormulas) for o in orders.values()
    ):
        raise ArgredError(
            f"orders maps names to argred.Order objects, as in {{'size': Order('abs(x)')}}. Got {orders!r}."
        )
    return {name: order._rule for name, order in orders.items()}


def uses_argred(t_unit: lp.TranslationUnit) -> bool:
    in_step_form = any(ArgResult() in insn.tags for kernel in kernels_of(t_unit) for insn in kernel.instructions)
    return in_step_form or any(isinstance(clbl, Callee) for clbl in t_unit.callables_table.values())


def _check_known_types(t_unit: lp.TranslationUnit, name: str, ids: set[str]) -> None:
    """Report a bad type now if it is known now. Type inference reports the rest."""
    kernel = t_unit[name]
    infer = TypeInferenceMapper(kernel, make_clbl_inf_ctx(t_unit.callables_table, t_unit.entrypoints))

    def known_type(expr: Any) -> Any:
        if nodes(expr, lp.symbolic.Reduction | Call):
            return None
        with contextlib.suppress(lp.diagnostic.TypeInferenceFailure):
            return next(iter(infer(expr, return_dtype_set=True)), None)
        return None

    for insn_id in sorted(ids):
        site = Site(kernel, kernel.id_to_insn[insn_id])
        site.operation.result_dtypes(*map(known_type, site.operand.fields))


def _wrap_bare_operands(instructions: Any) -> Any:
    """loopy's parser rejects ``sum(i, argmin(...))``, and accepts ``sum(i, 0 + argmin(...))``."""
    if isinstance(instructions, str):
        return _BARE_OPERAND.sub(r"\1 0 +\2", instructions)
    return list(map(_wrap_bare_operands, instructions)) if isinstance(instructions, list | tuple) else instructions


def _lines_of(instructions: Any) -> list[str]:
    """The instructions that are given as text, without comments."""
    texts = instructions if isinstance(instructions, list | tuple) else [instructions]
    return [line.partition("#")[0].strip() for text in texts if isinstance(text, str) for line in text.splitlines()]


def _has_open_conditional(line: str) -> bool:
    """Does a comma follow an ``else`` within the same brackets?"""
    after_else = [False]  # for each bracket that is open
    for token in re.findall(r"\belse\b|[][(){},]", line):
        if token in "([{":
            after_else.append(False)
        elif token == "else":
            after_else[-1] = True
        elif len(after_else) > 1 and token != ",":
            after_else.pop()
        elif len(after_else) > 1 and after_else[-1]:
            return True
    return False


def _explain(instructions: Any, error: Exception) -> None:
    """Raise an :class:`ArgredError` if loopy failed on the way that an arg-reduction is written."""
    for line in _lines_of(instructions):
        mention = _MENTION.search(line)
        if mention is None:
            continue
        function = mention.group()
        if isinstance(error, KeyError) and re.search(
            rf"{function}\s*[(,][\s\[(\w,]*\b{re.escape(str(error.args[0]))}\b", line
        ):
            raise ArgredError(f"instruction '{line}': {error} is no iname. Add it to a domain.") from error
        try:
            with contextlib.redirect_stdout(io.StringIO()):
                lp.kernel.creation.parse_instructions([line])
        except Exception as cause:
            raise ArgredError(
                f"instruction '{line}': loopy cannot parse this ({cause}). {function} takes an iname, a value and "
                f"an index, as in 'v, ix = {function}(i, a[i], i)'. For more, write "
                f"'v, r, c = reduce({function}, (i,j), a[i,j], i, j)'."
            ) from error
