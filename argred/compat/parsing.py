"""What loopy's parser rejects or misreads in the text of an arg-reduction."""

from __future__ import annotations

import contextlib
import io
import keyword
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import loopy as lp
from loopy.kernel.creation import parse_instructions
from loopy.library.reduction import parse_reduction_op

from argred.compat.domains import namedisl
from argred.compat.reductions import ParsedArgOperation
from argred.errors import ArgredError, instruction_error

_ARG_FUNCTION = re.compile(r"\b(?:nan)?arg(?:min|max)\b")


def parse_kernel(domains: Any, instructions: Any, *args: Any, **kwargs: Any) -> lp.TranslationUnit:
    """:func:`loopy.make_kernel`, which here takes every spelling of an arg-reduction and explains a wrong one."""
    items = list(_statements(instructions))
    texts = [item for item in items if isinstance(item, str) and _ARG_FUNCTION.search(item)]
    for text in filter(_has_open_conditional, texts):
        raise open_conditional(text)
    if texts and (wrapped := _wrap_bare_operands(items)) != items:
        instructions = wrapped
        texts = [item for item in wrapped if isinstance(item, str) and _ARG_FUNCTION.search(item)]
    try:
        return lp.make_kernel(domains, instructions, *args, **kwargs)
    except (lp.LoopyError, RuntimeError, TypeError, KeyError, ValueError, AssertionError) as error:
        for text in texts:
            _explain(text, error)
        raise


def open_conditional(insn_id: str) -> ArgredError:
    """The error for ``argmin(i, a[i] if m[i] else b[i], i)``."""
    problem = "loopy takes all that follows 'else', commas included, for the second branch of the conditional"
    cure = "Put the conditional in parentheses, as in argmin(i, (a[i] if m[i] else b[i]), i)"
    return instruction_error(insn_id, problem, cure)


def _statements(instructions: Any) -> Iterator[Any]:
    """The instructions, with text cut as loopy cuts it: no comments, and a line goes on while a bracket is open."""
    text = ""
    for item in instructions if isinstance(instructions, list | tuple) else [instructions]:
        if not isinstance(item, str):
            yield from [text, item] if text else [item]
            text = ""
        for line in item.splitlines() if isinstance(item, str) else ():
            text = f"{text} {line.partition('#')[0].strip()}".strip()
            if text and sum(map(text.count, "([{")) == sum(map(text.count, ")]}")):
                yield text
                text = ""
    if text:
        yield text


class _Term(NamedTuple):
    """A word or a sign, a pair of brackets, or a name with the brackets behind it."""

    word: str
    start: int  # its offset in the statement
    bracket: str
    parts: list[list[_Term]]  # what the commas separate inside the brackets


def _terms(statement: str) -> list[_Term]:
    """The outermost terms of a statement. loopy's own parser takes only expressions, and keeps no offsets."""
    outermost: list[_Term] = []
    enclosing = [[outermost]]  # the parts of each bracket that is open
    for match in re.finditer(r"[\w$]+|:=|\S", statement):
        token, part = match.group(), enclosing[-1][-1]
        if token in "([{":
            is_named = bool(part) and part[-1].word[:1].isidentifier() and not part[-1].bracket
            is_named = is_named and not keyword.iskeyword(part[-1].word)
            word, start = part.pop()[:2] if is_named else ("", match.start())
            enclosing.append([[]])
            part.append(_Term(word, start, token, enclosing[-1]))
        elif token in ")]}" and len(enclosing) > 1:
            enclosing.pop()
        elif token == "," and len(enclosing) > 1:
            enclosing[-1].append([])
        else:
            part.append(_Term(token.partition("$")[0], match.start(), "", []))
    return outermost


def _at_any_depth(terms: list[_Term]) -> Iterator[_Term]:
    for term in terms:
        yield term
        for part in term.parts:
            yield from _at_any_depth(part)


def _has_open_conditional(statement: str) -> bool:
    """Does a comma follow an ``else`` within the same brackets?"""
    before_comma = (part for term in _at_any_depth(_terms(statement)) for part in term.parts[:-1])
    return any(term.word == "else" for part in before_comma for term in part)


def _operation(term: _Term) -> Any:
    """The reduction operation that a term such as ``sum(...)`` or ``reduce(sum, ...)`` names, or *None*."""
    if term.bracket != "(":
        return None
    named = _sole_term(term.parts[0]) if term.word in ("reduce", "simul_reduce") else term
    return parse_reduction_op(named.word) if named else None


def _sole_term(terms: list[_Term]) -> _Term | None:
    """The one term that is left of an expression without its parentheses and its leading plus, if there is one."""
    if terms and terms[0].word == "+":
        return _sole_term(terms[1:])
    if len(terms) != 1:
        return None
    (term,) = terms
    return _sole_term(term.parts[0]) if (term.word, term.bracket, len(term.parts)) == ("", "(", 1) else term


def _wrap_bare_operands(statements: list[Any]) -> list[Any]:
    """Put ``0 +`` before each arg-reduction that is the whole operand of a scalar reduction.

    loopy rejects ``sum(i, argmin(...))``, also by way of a substitution rule, and accepts ``sum(i, 0 + argmin(...))``.
    Its main branch also fails to guess the shapes around ``b[argmin(...)]``, unless it gives up on that index first.
    There such an index gets ``(0 > 1) +``, which is a zero that isl does not take.
    """
    parsed = [_terms(item) if isinstance(item, str) else [] for item in statements]
    rules = {terms[0].word: terms[2:] for terms in parsed if len(terms) > 2 and terms[1].word == ":="}

    def bare(operand: list[_Term], rules_used: frozenset[str] = frozenset()) -> _Term | None:
        term = _sole_term(operand)
        if term and term.word in rules.keys() - rules_used:
            return term if bare(rules[term.word], rules_used | {term.word}) else None
        return term if term and isinstance(_operation(term), ParsedArgOperation) else None

    def wrapped(statement: Any, terms: list[_Term]) -> Any:
        scalar = (term for term in _at_any_depth(terms) if (op := _operation(term)) and op.arg_count == 1)
        operands = (bare(term.parts[-1] or term.parts[len(term.parts) - 2]) for term in scalar)  # a comma may end it
        zeros = {operand.start: "0" for operand in operands if operand}
        for index in (part for term in _at_any_depth(terms) if namedisl and term.bracket == "[" for part in term.parts):
            if any(bare([term]) for term in _at_any_depth(index)):
                zeros[index[0].start] = "(0 > 1)"
        for start in sorted(zeros, reverse=True):
            statement = f"{statement[:start]}{zeros[start]} + {statement[start:]}"
        return statement

    return list(map(wrapped, statements, parsed))


def _explain(statement: str, error: Exception) -> None:
    """Raise an :class:`ArgredError` if loopy failed with *error* on the way that an arg-reduction is written."""
    function = _ARG_FUNCTION.findall(statement)[0]
    if isinstance(error, KeyError) and re.search(
        rf"{function}\s*[(,][\s\[(\w,]*\b{re.escape(str(error.args[0]))}\b", statement
    ):
        raise ArgredError(f"instruction '{statement}': {error} is no iname. Add it to a domain.") from error
    try:
        with contextlib.redirect_stdout(io.StringIO()):
            parse_instructions([statement])
    except Exception as cause:
        raise ArgredError(
            f"instruction '{statement}': loopy cannot parse this ({cause}). {function} takes an iname, a value and "
            f"an index, as in 'v, ix = {function}(i, a[i], i)'. For more inames, indices or payloads, write "
            f"'v, r, c = reduce({function}, (i,j), a[i,j], i, j)'."
        ) from error
