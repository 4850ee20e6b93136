"""An Order ranks as NumPy's arithmetic does on int64 operands, and says what is wrong with a key."""

import random

import loopy as lp
import numpy as np
import pytest
from support import (
    DTYPES,
    PLAIN,
    SCHEDULES,
    UNTUNED,
    assert_same,
    oracle,
    run,
    running_oracle,
    segment_oracle,
    sorted_oracle,
    tricky,
)

import argred
from argred import ArgredError, Order

ROWS = "{[i,j]: 0<=i<n and 0<=j<m}"
FUNCTIONS = {"abs": np.abs, "max": np.maximum, "min": np.minimum, "sqrt": np.sqrt, "floor": np.floor, "where": np.where}


def by_numpy(key, **operands):
    wide = {k: a.astype(np.int64) if a.dtype.kind in "biu" and a.dtype != np.uint64 else a for k, a in operands.items()}
    with np.errstate(all="ignore"):
        return eval(key, FUNCTIONS, wide)


def test_product_of_bytes_does_not_wrap_around(any_queue):
    x, y = np.int8([10, 120]), np.int8([100, 120])
    assert argred.argmax((x, y), order=Order("abs(x*y)", operands="x, y"), queue=any_queue) == 1


@pytest.mark.either_schedule
def test_sum_of_bytes_ranks_alike_in_every_operation(any_queue):
    x, y = np.random.default_rng(0).integers(0, 256, (2, 3000), np.uint8)
    key, options = x.astype(int) + y, {"order": Order("x + y", operands="x, y"), "queue": any_queue}
    offsets = np.arange(0, 3001, 40)
    assert argred.argmax((x, y), **options) == key.argmax()
    assert_same(argred.segment_argmax((x, y), offsets, **options), segment_oracle(key, offsets, "argmax"))
    assert_same(argred.topk((x, y), 9, **options)[1], sorted_oracle(key, "argmax")[:9])
    assert_same(argred.cummax((x, y), **options)[1], running_oracle(key, "argmax"))


@pytest.mark.either_schedule
@pytest.mark.parametrize("form", SCHEDULES, ids=repr)
def test_stored_key_keeps_the_type_that_loopy_infers(queue, form):
    x, y = np.random.default_rng(0).integers(-128, 128, (2, 9, 70), np.int8)
    keep = np.arange(70) < 8 * np.arange(9)[:, None]
    text = "v[i], ix[i] = argmin(j, where(keep[i,j], by(size(x[i,j], y[i,j]))), j)"
    out = run(form(ROWS, text, orders={"size": Order("x*y", operands="x, y")}), queue, x=x, y=y, keep=keep)
    values, indices = oracle(x.astype(int) * y, mask=keep)
    assert_same(out["ix"], indices)
    assert out["v"].dtype == np.int8
    assert_same(out["v"], np.where(indices < 0, 127, values).astype(np.int8))


def test_target_that_is_declared_wide_gets_the_whole_key(queue):
    text = "v, ix = argmax(j, by(square(x[j])), j)\n w, at = argmax(k, by(square(y[k])), k)"
    knl = argred.make_kernel(["{[j]: 0<=j<2}", "{[k]: 0<=k<2}"], text, orders={"square": Order("x*x")})
    knl = lp.add_dtypes(knl, {"v": np.int64, "x": np.int32, "y": np.int64})
    for unit in (knl, argred.inline_callees(knl)):
        out = run(unit, queue, x=np.int32([3, -(2**20)]), y=np.int64([-(2**20), 3]))
        assert (out["v"], out["ix"], out["w"], out["at"]) == (2**40, 1, 2**40, 0)


@pytest.mark.filterwarnings("ignore::loopy.diagnostic.LoopyWarning")  # of how it counts
def test_inlined_key_is_counted_by_its_operations():
    knl = argred.make_kernel("{[j]: 0<=j<8}", "ix = argmax(j, by(size(x[j])), j)", orders={"size": Order("sqrt(x*x)")})
    counts = lp.get_op_map(argred.inline_callees(lp.add_dtypes(knl, {"x": np.float32})), subgroup_size=1)
    assert counts.filter_by(name="mul", dtype=[np.float32]).eval_and_sum({}) == 8


@pytest.mark.parametrize("key", ["floor(x)", "x + isnan(x)"])
def test_key_defines_no_function_that_it_does_not_call(key):
    knl = argred.make_kernel("{[j]: 0<=j<8}", "ix = argmax(j, by(size(x[j])), j)", orders={"size": Order(key)})
    assert "absolute" not in argred.generate_code(lp.add_dtypes(knl, {"x": np.int32}))


@pytest.mark.parametrize("form", [PLAIN[1], UNTUNED[2]], ids=repr)
@pytest.mark.parametrize("text", ["a*a < b*b", "(abs(a) // 10) % 10 < (abs(b) // 10) % 10"])
def test_comparison_kernel_computes_in_64_bits(queue, form, text):
    x = np.random.default_rng(0).integers(-(2**31), 2**31, (9, 20), np.int32)
    less = lp.make_function("{:}", f"is_less = {text}", lang_version=(2018, 2))
    knl = form(ROWS, "ix[i] = argmin(j, by(mine(x[i,j])), j)", orders={"mine": Order(less=less)})
    assert_same(run(knl, queue, x=x)["ix"], oracle(by_numpy(text.partition("<")[0], a=x))[1])


def keys_of(form, queue, key, **operands):
    """The key of each element, as the best of a row of one."""
    names = ", ".join(f"{name}[i,j]" for name in operands)
    expected = by_numpy(key[1], **operands)
    args = [lp.GlobalArg("v", expected.dtype, shape="n"), *(lp.GlobalArg(name, shape="n,m") for name in operands), ...]
    order = Order(key[0], operands=", ".join(operands))
    knl = form(ROWS, f"v[i], ix[i] = argmin(j, by(key({names})), j)", args, orders={"key": order})
    return run(knl, queue, **{name: a[:, None] for name, a in operands.items()})["v"], expected


@pytest.mark.parametrize(
    ("key", "dtype"),
    [
        *[
            (key, "i1")
            for key in ("3*x // 4", "x*y % 7", "x**2 / 2", "x**2*y", "1 | x ^ y", "x**3", "x << 40", "x / 3")
        ],
        *[(key, "i8") for key in ("x // y", "x % y", "abs(x) - abs(y)", "-abs(x)", "x*y + 1", "x >> y", "x << y")],
        *[(key, "u8") for key in ("x - y", "x // y", "x % 10", "0.5 - x", "x < -1", "~x", "max(x, 3)")],
        *[(key, "u4") for key in ("x - y", "-x", "x*y", "x < -1", "sqrt(x)", "(x & 1) == 0")],
        *[(key, "f4") for key in ("max(x, 3)", "min(x, y)", "-x**2", "x + 1/2*y")],
    ],
)
def test_key_has_the_value_that_numpy_computes(queue, key, dtype):
    x, y = (tricky(dtype, (400, 1), seed)[:, 0] for seed in (0, 1))
    if key == "x + 1/2*y":  # the constant is a float64
        x, y = x.clip(-9, 9), y.clip(-9, 9).round()
    for form in (PLAIN[0], UNTUNED[2]):
        np.testing.assert_array_equal(*keys_of(form, queue, (key, key), x=x, y=y))


@pytest.mark.parametrize(
    "key",
    [
        ("not x < 1", "~(x < 1)"),
        ("3*~(x < 1)", "3*~(x < 1)"),
        ("x > 0 & y > 0", "(x > 0) & (y > 0)"),
        ("max(x if x < y else 2, 1)", "max(where(x < y, x, 2), 1)"),
        ("(x > 0) + (y > 0)", "1*(x > 0) + (y > 0)"),
        ("x**(-1)", "1/x"),
        ("2**(x % 7 - 2)", "(2.0**(x % 7 - 2)).astype(int)"),
        ("clamp(x, -3, 5) + max(x, y, 0)", "x.clip(-3, 5) + max(max(x, y), 0)"),
    ],
    ids=lambda key: key[0],
)
def test_key_that_numpy_spells_differently(queue, key):
    x, y = np.random.default_rng(0).integers(-8, 9, (2, 100), np.int16)
    np.testing.assert_array_equal(*keys_of(UNTUNED[2], queue, key, x=x, y=y))


def draw_key(rng, depth):
    """In argred's spelling and in NumPy's."""
    if depth == 0 or rng.random() < 0.1:
        return (rng.choice("xy"),) * 2
    a, b, c = (draw_key(rng, depth - 1) for _ in range(3))
    if rng.random() < 0.3:
        b = (rng.choice(["1", "2", "3", "7", "100", "40000", "5000000000"]),) * 2
    forms = [*(f"({{0}} {op} {{1}})" for op in ("+", "-", "*", "-", "*", "//", "%", "&", "|", "^"))]
    forms += [
        "{0}*{1} // 3",
        "abs({0})",
        "(-{0})",
        "(~({0} + 0))",
        "({0})**2",
        "({0})**3",
        "max({0}, {1})",
        "min({0}, {1})",
    ]
    forms += ["({0} << 9)", "({0} >> 3)", ("({0} if {1} < {2} else {2})", "where({1} < {2}, {0}, {2})")]
    form = rng.choice(forms)
    return tuple((form[k] if isinstance(form, tuple) else form).format(a[k], b[k], c[k]) for k in (0, 1))


def draw_case(rng, shape):
    dtypes = [np.uint64] * 2 if rng.random() < 0.15 else rng.choices(DTYPES[:8], k=2)
    operands = {}
    for name, dtype in zip("xy", dtypes, strict=True):
        seed = rng.getrandbits(32)
        bits = np.random.default_rng(seed).integers(0, 256, (*shape, np.dtype(dtype).itemsize), np.uint8)
        anything = bits[..., 0] > 127 if np.dtype(dtype).kind == "b" else bits.view(dtype)[..., 0]
        operands[name] = np.where(bits[..., 0] % 3 == 0, tricky(dtype, shape, seed), anything)
    key = draw_key(rng, rng.randint(1, 3))
    last = rng.choice(["{}"] * 4 + ["({}) / 4", "sqrt(1.0*({}))", "({}) > y"])
    print(key := tuple(map(last.format, key)), dtypes)
    return key, operands


def draws(request, count):
    effort, draw = (request.config.getoption(name) for name in ("--effort", "--draw"))
    return (random.Random(f"{draw} {request.node.name} {k}") for k in range(count * effort))


@pytest.mark.filterwarnings("ignore::pyopencl.CompilerWarning")  # of comparisons whose outcome is known
@pytest.mark.parametrize(("form", "count"), [(UNTUNED[2], 60), (PLAIN[0], 10)], ids=["c", "opencl"])
def test_drawn_key_has_the_value_that_numpy_computes(queue, request, form, count):
    for rng in draws(request, count):
        key, operands = draw_case(rng, (300,))
        np.testing.assert_array_equal(*keys_of(form, queue, key, **operands))


@pytest.mark.parametrize("operation", ["argmin", "topk", "cummin", "segment_argmin"])
def test_drawn_key_ranks_as_in_numpy(any_queue, request, operation):
    for rng in draws(request, 1):
        key, operands = draw_case(rng, (2000,))
        expected, offsets = by_numpy(key[1], **operands), np.arange(0, 2001, 20)
        arguments, indices = {
            "argmin": ((), oracle(expected)[1]),
            "topk": ((20,), sorted_oracle(expected, "argmax")[:20]),
            "cummin": ((), running_oracle(expected)),
            "segment_argmin": ((offsets,), segment_oracle(expected, offsets)),
        }[operation]
        order = Order(key[0], operands="x, y")
        result = getattr(argred, operation)(tuple(operands.values()), *arguments, order=order, queue=any_queue)
        assert_same(result[1] if isinstance(result, tuple) else result, indices)


def test_python_integer_beside_uint64_is_exact(queue):
    x = np.uint64([2**63 + 5, 2**63 + 4, 2**63 + 6])
    assert argred.argmin((x, 3), order=Order("x - t", operands="x, t"), queue=queue) == 1


def test_operand_may_have_the_name_of_a_function(queue):
    order = Order("abs(abs) + max(max, 1)", operands="abs, max")
    assert argred.argmin((np.int8([-5, 2, 1]), np.int8([0, 0, 7])), order=order, queue=queue) == 1


def test_source_grows_linearly_with_the_number_of_keys(queue):
    def kernel(count):
        names = [f"x{k}" for k in range(count)]
        text = f"ix = argmin(j, by(all_of({', '.join(f'x[{k},j]' for k in range(count))})), j)"
        knl = argred.make_kernel("{[j]: 0<=j<m}", text, orders={"all_of": Order(names, operands=", ".join(names))})
        return lp.add_dtypes(knl, {"x": np.float32})

    assert len(argred.generate_code(kernel(16))) < 2.2 * len(argred.generate_code(kernel(8)))
    x = np.random.default_rng(0).integers(0, 2, (16, 3000)).astype(np.float32)
    assert run(kernel(16), queue, x=x)["ix"] == np.lexsort(x[::-1])[0]


@pytest.mark.either_schedule
def test_sixteen_float_keys_in_an_array_function(any_queue):
    names, x = [f"x{k}" for k in range(16)], np.random.default_rng(0).integers(0, 2, (16, 3000)).astype(np.float32)
    order = Order(names, operands=", ".join(names))
    assert argred.argmin(tuple(x), order=order, queue=any_queue) == np.lexsort(x[::-1])[0]


def test_as_many_operands_as_the_limit_allows(queue):
    names, x = [f"x{k}" for k in range(64)], np.random.default_rng(0).integers(0, 9, (64, 50)).astype(np.float32)
    order = Order(" + ".join(names), operands=", ".join(names))
    assert_same(argred.cummin(tuple(x), order=order, queue=queue)[1], running_oracle(x.sum(0)))


@pytest.mark.parametrize(
    ("key", "message"),
    [
        ("abs()+x", "gives abs 0 argument"),
        ("max(x)", "gives max 1 argument"),
        ("1 < x < 3", "chains two comparisons"),
        ("x & 1 == 0", "Set parentheses"),
        ("x + 18446744073709551616", "more than 64 bits"),
        ("sum(x, x)", "calls 'sum'"),
        ("abs(x=1)", "one number"),
        ("abs(" * 150 + "x" + ")" * 150, "nested too deeply"),
        ("(" * 1500 + "x" + ")" * 1500, "nested too deeply"),
        ("x" + " / 2" * 150, "nested too deeply"),
        ("(" * 12 + "x" + ")**2" * 12, "too large"),
        ("x" + " + x" * 10**6, "characters"),
        (["x"] * 1000, "keys"),
    ],
    ids=lambda text: str(text)[:20],
)
def test_bad_key_is_explained(key, message):
    with pytest.raises(ArgredError, match=message) as error:
        Order(key)
    assert len(str(error.value)) < 300


@pytest.mark.parametrize(
    ("key", "dtype", "message"),
    [
        ("x % 2", "f4", r"% takes integers.*floor"),
        ("x // 2", "f8", "// takes integers"),
        ("(x & 1) + 1", "f2", "takes integers"),
        ("x < 1", "c8", "real numbers"),
        ("max(x, 1)", "c8", "real numbers"),
        ("erf(x)", "c8", "no erf of complex64"),
        ("x + 1", "c8", "have no order"),
        pytest.param("abs(x*" * 49 + "x" + ")" * 49, "i8", "nested too deeply", id="deep"),
    ],
)
def test_key_that_does_not_fit_the_dtype_is_explained(key, dtype, message):
    with pytest.raises(ArgredError, match=message):
        argred.argmin(np.ones(3, dtype), order=Order(key))
    knl = argred.make_kernel("{[j]: 0<=j<3}", "ix = argmin(j, by(key(x[j])), j)", orders={"key": Order(key)})
    with pytest.raises(ArgredError, match=message):
        argred.generate_code(lp.add_dtypes(knl, {"x": np.dtype(dtype)}))


@pytest.mark.parametrize(
    "key", ["abs(" * 99 + "x" + ")" * 99, "1 - (" * 30 + "x" + ")" * 30, "x" + " + x" * 500], ids=len
)
def test_key_at_the_limits_compiles(queue, key):
    x = np.int64([4, -7, 2])
    np.testing.assert_array_equal(*keys_of(UNTUNED[2], queue, (key, key), x=x))


TOKENS = """x x x y 1 2 0 0.5 1e999 2.0f 1j 99999999999999999999 + - * / // % ** << >> & | ^ ~ < == and or not if else
    ( ( ) ) , abs( max( sqrt( real( pow( clamp( isnan( if( cse( dot( make_float2( acosh( sum( [ ] [[ : . = $ True <>
    é""".split()  # noqa: SIM905


def fuzz(rng):
    """Only an ArgredError may come out of a key, however it is written. Returns whether it could rank."""
    tokens = draw_key(rng, 2)[0].replace("(", "( ").replace(")", " )").split()
    for _ in range(rng.randint(1, 3)):
        place = rng.randrange(len(tokens) + 1)
        tokens[place : place + rng.randint(0, 1)] = rng.choices(TOKENS, k=rng.randint(0, 2))
    print(key := " ".join(tokens), dtypes := dict(zip("xy", rng.choices([*DTYPES, np.complex64], k=2), strict=True)))
    try:
        orders = {"key": Order(key, operands="x, y")}
        args = [*(lp.GlobalArg(name, dtype, shape=3) for name, dtype in dtypes.items()), ...]
        knl = argred.make_kernel("{[j]: 0<=j<3}", "v, ix = argmin(j, by(key(x[j], y[j])), j)", args, orders=orders)
        return "ix[0]" in argred.generate_code(knl)
    except ArgredError:
        return False


def test_damaged_key_ranks_or_is_explained(request):
    assert {fuzz(rng) for rng in draws(request, 400)} == {False, True}
