"""A mistake gets an error that names the instruction and the cure."""

import loopy as lp
import numpy as np
import pytest
from pyopencl import cltypes
from support import PLAIN, run

import argred

ROWS = "{[i,j]: 0<=i<n and 0<=j<m}"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            "v[i], ix[i] = argmin(j, a[i,j])",
            r"argmin takes an iname, a value and an index|Write argmin\(i, a\[i\], i\)",
        ),
        ("v[i], ix[i] = nanargmax(j, a[i,j])", "nanargmax"),
        ("v[i], ix[i], w[i] = argmin(j, a[i,j], j)", "3 target.*Assign to 2 targets"),
        ("v, r = reduce(argmin, (i,j), a[i,j], i, j)", "2 target.*Assign to 3 targets"),
        ("r = 1 + reduce(argmin, (i,j), a[i,j], i, j)", "several indices .* Assign it first"),
        ("v[i], ix[i] = reduce(argmin, j, a[i,j], j, 0.5*j)", "payload.* 2 target.*Assign to 3 targets"),
        ("ix[i] = argmin(j, 2*where(b[j], a[i,j]), j)", "Make it the whole operand"),
        ("ix[i] = argmin(j, where(b[j], a[i,j], 0), j)", r"Write where\(mask, value\)"),
        ("ix[i] = argmin(q, a[i,q], q)", "no iname. Add it to a domain"),
    ],
)
def test_wrong_spelling(text, message):
    with pytest.raises(argred.ArgredError, match=r"^instruction '") as error:
        argred.generate_code(lp.add_dtypes(argred.make_kernel(ROWS, text), {"a": np.float32}))
    error.match(message)


@pytest.mark.parametrize("form", PLAIN, ids=repr)
def test_types_that_arrive_late_are_checked_too(form, queue):
    knl = form(ROWS, "ix[i] = argmin(j, a[i,j], label[j]) {id=pick}")
    a, label = np.ones((2, 3), np.float32), np.zeros(3, cltypes.float2)
    with pytest.raises(TypeError, match=r"instruction 'pick': a payload .* is no number"):
        run(knl, queue, a=a, label=label)
    with pytest.raises(TypeError, match=r"instruction 'pick': .* complex64"):
        run(knl, queue, a=a.astype(np.complex64), label=np.arange(3))
    assert (a == 1).all()


def test_rewrite_leaves_its_argument_alone():
    good, bad = "v, ix = argmin(j, a[j], j)", "w, r, c = argmax(j, a[j], j)"
    for text in [good, f"{good}\n{bad}"]:
        knl, before = (lp.make_kernel("{[j]: 0<=j<m}", text) for _ in range(2))
        if bad in text:
            with pytest.raises(argred.ArgredError):
                argred.rewrite(knl)
        else:
            assert argred.rewrite(knl) != before
        assert knl == before


def test_unknown_tie_rule():
    with pytest.raises(argred.ArgredError, match="'first' or 'last', not 'any'"):
        argred.make_kernel(ROWS, "ix[i] = argmin(j, a[i,j], j)", ties="any")


def test_nanargmin_without_rewrite_does_not_run(queue):
    with pytest.raises(argred.ArgredError, match="nanargmin needs argred"):
        run(lp.make_kernel(ROWS, "v[i], ix[i] = nanargmin(j, a[i,j], j)"), queue, a=np.ones((2, 3)))


def test_rewrite_comes_too_late_or_gets_no_unit():
    knl = lp.add_dtypes(lp.make_kernel(ROWS, "v[i], ix[i] = argmin(j, a[i,j], j)"), {"a": np.float32})
    with pytest.raises(argred.ArgredError, match="already realised"):
        argred.rewrite(lp.preprocess_kernel(knl))
    with pytest.raises(argred.ArgredError, match="takes a TranslationUnit"):
        argred.rewrite(knl.default_entrypoint)


@pytest.mark.parametrize(
    "transform",
    [
        lambda k: lp.split_iname(k, "j", 4),
        lambda k: lp.split_iname(lp.split_iname(lp.add_dtypes(k, {"a": np.float32}), "i", 2), "j", 4),
        lambda k: argred.split_reduction_outward(k, "j"),
    ],
)
def test_transform_of_an_outlined_iname_points_to_the_step_form(transform):
    with pytest.raises(argred.ArgredError, match="outline=False"):
        transform(argred.make_kernel(ROWS, "ix[i] = argmin(j, a[i,j], j)"))


@pytest.mark.parametrize("form", PLAIN, ids=repr)
def test_read_out_of_bounds_is_still_reported(form):
    knl = form("{[j]: 0<=j<m}", "ix = argmin(j, a[j+1], j)", [lp.GlobalArg("a", np.float32, shape="m"), ...])
    with pytest.raises(lp.LoopyError, match="out-of-bounds"):
        argred.generate_code(knl)


def test_build_option_that_drops_nan_gets_a_warning():
    knl = argred.make_kernel(ROWS, "ix[i] = argmin(j, a[i,j], j)", [lp.GlobalArg("a", np.float32, "n,m"), ...])
    with pytest.warns(lp.LoopyWarning, match="-cl-fast-relaxed-math.*NaN"):
        argred.generate_code(lp.set_options(knl, build_options=["-cl-fast-relaxed-math"]))


CHOICE = "a[i,j] if b[j] else -a[i,j]"


@pytest.mark.parametrize(
    "text",
    [
        f"v[i], ix[i] = argmin(j, {CHOICE}, j)",
        f"ix[i] = 1 + nanargmax(j, {CHOICE}, j)",
        f"ix[i] = argmin(j, {CHOICE}, j, j)",
        "ix[i] = argmin(j, where(b[j] if i > 0 else 1, a[i,j]), j)",
        f"ix[i] = argmin(j, max({CHOICE}, 0), j)",
        f"v[i], ix[i] = reduce(argmin, j, {CHOICE}, j)",
        f"ix[i] = reduce(argmin, j, {CHOICE}, j)",
        "ix = reduce(argmin, (i,j), a[i,j], i if b[j] else 0, j)",
        "ix[i] = argmin(j, by(size(a[i,j] if b[j] else 0, b[j])), j)",
    ],
)
def test_conditional_that_swallows_a_comma(text):
    with pytest.raises(argred.ArgredError, match="Put the conditional in parentheses"):
        argred.make_kernel(ROWS, text)


@pytest.mark.parametrize(
    "text",
    [
        "ix[i] = argmin(j, where(b[j] if i > 0 else 1, a[i,j]), j)",
        "ix = reduce(argmin, (i,j), a[i,j], i if b[j] else 0, j)",
        "ix[i] = argmin(j, by(size(a[i,j] if b[j] else 0, b[j])), j)",
        "ix[i] = argmin(j, a[i,j], j if b[j] else 0, j)",
    ],
)
def test_conditional_that_swallows_a_comma_and_gets_past_loopy(text):
    knl = lp.make_kernel(ROWS, text)
    with pytest.raises(argred.ArgredError, match="Put the conditional in parentheses"):
        argred.rewrite(knl)


def test_conditional_in_the_last_place_needs_no_parentheses(queue):
    text = f"ix[i] = argmin(j, where(j > 0, {CHOICE}), j if i > 0 else 9) if i < 2 else 7 {{id=x, dep=*}} # (else, 1)"
    a, b = np.float32([[0, 1, 2]] * 3), np.int32([1, 1, 0])
    assert list(run(argred.make_kernel(ROWS, text), queue, a=a, b=b)["ix"]) == [9, 2, 7]
