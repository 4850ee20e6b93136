"""Under every schedule, an operand has the value and the type that a serial loopy kernel stores."""

import random
import re

import loopy as lp
import numpy as np
import pytest
from support import CPU, DTYPES, FUNCTIONS, GPU, PLAIN, SCHEDULES, TUNED, UNTUNED, Form, assert_same, oracle, run

import argred

ROWS, TERMS = "{[i,j]: 0<=i<n and 0<=j<m}", "{[c]: 0<=c<d}"
every_schedule = pytest.mark.parametrize("form", SCHEDULES, ids=repr)
every_opencl_form = pytest.mark.parametrize("form", [*PLAIN, *TUNED[:2]], ids=repr)


def reduced(form, queue, text, function="argmin", **arrays):
    """The values and the indices for the last line of *text*, which is the operand."""
    *lines, operand = text.split("\n")
    reduction = f"v[i], ix[i] = {function}(j, {operand}, j)"
    domains = [ROWS, TERMS] if re.search(r"\bc\b", text) else ROWS
    args = [lp.GlobalArg("v,ix", shape="n"), lp.ValueArg("n,m", np.int32), ...]
    out = run(form(domains, [*lines, reduction], args), queue, **arrays)
    return out["v"], out["ix"]


def integers(dtype, shape, seed=0):
    """So small that a product of two is exact in float32, and so large that narrow types wrap around."""
    dtype, rng = np.dtype(dtype), np.random.default_rng(seed)
    if dtype.kind == "c":
        return (rng.integers(-9, 10, shape) + 1j * rng.integers(-9, 10, shape)).astype(dtype)
    high = {"b": 2, "f": 10}.get(dtype.kind, 256 if dtype != np.int8 else 128)
    return rng.integers(0 if dtype.kind in "bu" else -high, high, shape).astype(dtype)


@pytest.mark.either_schedule
@every_schedule
@pytest.mark.parametrize(("name", "dtype"), [("M", np.int32), ("M", np.float32), ("INT_x", np.float32)])
def test_name_of_an_array_means_nothing_to_the_target(queue, form, name, dtype):
    a, b = integers(dtype, (3, 70)), integers(np.uint8, 70).astype(dtype) + 1
    assert_same(reduced(form, queue, f"{name}[i,j] / b[j]", **{name: a, "b": b}), oracle(a / b))


@pytest.mark.either_schedule
@every_schedule
@pytest.mark.parametrize(
    "text", ["sum(c, x[i,c] != y[j,c])", "<> count = sum(c, x[i,c] != y[j,c]) {inames=i:j}\ncount"]
)
def test_sum_of_comparisons_counts(queue, form, text):
    x, y = integers(np.uint8, (5, 300)) % 4, integers(np.uint8, (40, 300), 1) % 4
    values, indices = reduced(form, queue, text, x=x, y=y)
    assert values.dtype == np.int32
    assert_same((values, indices), oracle((x[:, None] != y).sum(-1)))


@pytest.mark.parametrize("form", [*PLAIN, UNTUNED[2]], ids=repr)
def test_added_comparisons_count(queue, form):
    x = integers(np.int8, (9, 30))
    expected = oracle((x > 0).astype(int) + (x > 100) + (x % 2 == 0), "argmax")
    assert_same(reduced(form, queue, "(x[i,j] > 0) + (x[i,j] > 100) + ((x[i,j] & 1) == 0)", "argmax", x=x), expected)


def test_kernel_with_added_comparisons_prints():
    knl = argred.make_kernel("{[j]: 0<=j<n}", "v, ix = argmax(j, (x[j] > 0) + (x[j] > 9), j)\nc = (v > 0) + (v > 1)")
    assert "] > 9" in str(knl)
    assert "v > 1" in str(knl)


@pytest.mark.either_schedule
@every_schedule
@pytest.mark.parametrize(("text", "scale"), [("x[i,j] + y[i,j]", 1), ("<> t = x[i,j] + y[i,j]\n0.5*t", 0.5)])
def test_narrow_operand_wraps_around(queue, form, text, scale):
    x, y = integers(np.uint8, (4, 170)), integers(np.uint8, (4, 170), 1)
    assert_same(reduced(form, queue, text, "argmax", x=x, y=y), oracle((x + y) * scale, "argmax"))


@pytest.mark.either_schedule
@every_opencl_form
def test_sum_of_complex_numbers(queue, form):
    z = integers(np.complex64, (50, 3))
    _, indices = reduced(form, queue, "abs(sum(c, z[j,c]))", "argmax", z=z, n=2)
    total = z.sum(-1)
    assert_same(indices, [np.argmax(total.real**2 + total.imag**2)] * 2)


@pytest.mark.either_schedule
@every_schedule
@pytest.mark.parametrize("operand", ["x[i,j]", "~x[i,j]", "x[i,j] * (j % 7)", "x[i,j] + x[0,j]"])
def test_any_byte_but_zero_is_true(queue, form, operand):
    raw = np.random.default_rng(0).choice(np.uint8([0, 0, 0, 1, 2, 128, 255]), (6, 70))
    x, j = raw != 0, np.arange(70)
    expected = oracle(
        {"x[i,j]": x, "~x[i,j]": ~x, "x[i,j] * (j % 7)": x * (j % 7), "x[i,j] + x[0,j]": x | x[0]}[operand], "argmax"
    )
    values, indices = reduced(form, queue, operand, "argmax", x=raw.view(bool))
    assert_same(indices, expected[1])
    assert_same(values.view(np.uint8) != 0 if values.dtype == bool else values, expected[0])


@pytest.mark.either_schedule
@every_opencl_form
def test_mask_keeps_a_sum_from_dividing_by_zero(queue, form):
    x, b = integers(np.int32, (40, 5)), integers(np.uint8, 40).astype(np.int32) % 3
    expected = oracle((x // np.maximum(b, 1)[:, None]).sum(-1)[None], mask=b != 0)
    assert_same(reduced(form, queue, "where(b[j] != 0, sum(c, x[j,c] // b[j]))", x=x, b=b, n=1), expected)


@pytest.mark.either_schedule
@every_schedule
def test_float16_is_computed_in_float32(queue, form):
    x, y = (
        np.random.default_rng(seed).integers(2000, 2048, (n, 3)).astype(np.float16) for seed, n in [(0, 5), (1, 70)]
    )
    b = integers(np.int8, 70)
    products = (x.astype(np.float32)[:, None] * y).sum(-1) + b
    assert_same(reduced(form, queue, "sum(c, x[i,c]*y[j,c]) + b[j]", x=x, y=y, b=b)[1], oracle(products)[1])


@pytest.mark.either_schedule
@every_opencl_form
def test_iname_is_an_integer_until_it_meets_a_float(queue, form):
    """Beyond 2**24, a float32 cannot hold each value of the iname."""
    start, a = 2**24 + 1, np.full(80, -(2**24), np.float32)
    knl = form(f"{{[j]: {start}<=j<{start + 80}}}", f"v, ix = argmax(j, a[j - {start}] + j, j)")
    out, (value, index) = run(knl, queue, a=a), oracle(a + np.arange(start, start + 80).astype(np.float32), "argmax")
    assert (out["v"], out["ix"] - start) == (value, index)


@pytest.mark.parametrize("form", [UNTUNED[-1], TUNED[1]], ids=repr)
def test_array_may_be_called_barrier(queue, form):
    a = integers(np.float32, (2, 3000))
    assert_same(reduced(form, queue, "barrier[i,j]", barrier=a), oracle(a))


#: Some start like the target's constants, and the others are what the schedules call their own variables.
NAMES = """M M_1 FLT DBL INT LONG INT_a HUGE barrier step values total lane best group item tile first count wins zero
    field row part offset index value ticket length start term scalar shared candidate blocks""".split()  # noqa: SIM905
AXES = {"x": "i,j", "y": "i,j", "b": "j", "r": "i", "p": "i,c", "q": "j,c", "z": "i,j", "w": "j,c"}


class Operand:
    """Draws an operand whose arithmetic is exact, so that no schedule may round it differently."""

    def __init__(self, rng):
        self.rng, self.has_sum, self.lines = rng, False, []
        real = [dtype for dtype in DTYPES if dtype != np.float16]  # loopy alone has no float16
        few = rng.sample([*real, *DTYPES[:3]], 2)
        self.dtypes = {name: rng.choice([np.complex64, np.complex128] if name in "zw" else few) for name in AXES}
        self.text = self.number(2)
        if rng.random() < 0.15:
            self.text = f"{self.text} / (1 + {self.element('xyb')} * {self.element('xyb')} * 4)"

    def element(self, names):
        name = self.rng.choice(names)
        return f"{name}[{AXES[name]}]"

    def condition(self, names):
        return f"({self.element(names)} {self.rng.choice(['<', '>=', '!='])} {self.element(names)})"

    def product(self, names):
        a, b = self.element(names), self.element(names)
        return self.rng.choice([a, f"{a}*{b}", f"({a} + {b})", f"({a} - {b})", f"({a} - {b})**2"])

    def number(self, depth):
        rng = self.rng
        kind = rng.choice(["product", "product", "other", *["+", "-", "if", "temporary", "sum"] * (depth > 0)])
        if kind in "+-":
            return f"({self.product('xyb')} {kind} {self.number(depth - 1)})"
        if kind == "if":
            return f"({self.number(depth - 1)} if {self.condition('xybr')} else {self.product('xyr')})"
        if kind == "temporary":
            value, name = self.number(depth - 1), f"t{len(self.lines)}"
            self.lines.append(f"<{rng.choice(['', '', 'float64'])}> {name} = {value} {{inames=i:j}}")
            return rng.choice([name, f"({name} + {self.element('xb')})", f"0.5*{name}"])
        if kind == "sum" and not self.has_sum:
            self.has_sum = True
            counted = f"sum(c, COUNT{self.condition('pq')})"
            parts = ["imag(sum(c, w[j,c]))", f"sum(c, real(w[j,c])*{self.element('p')})"]
            parts += [f"{rng.choice(['min', 'max'])}(c, p[i,c] - 2*q[j,c])", f"any(c, {self.condition('pq')})"]
            return rng.choice([counted, f"sum(c, {self.product('pq')} + 2*q[j,c])", "sum(c, 3*p[i,c]*q[j,c])", *parts])
        if kind == "other":
            return rng.choice([self.condition("xyb"), "j", "(j % 5)", "real(z[i,j])", "imag(z[i,j]*z[i,j])", "3"])
        return self.product("xybr")


def check_operand(queue, form, rng):
    operand, function = Operand(rng), rng.choice(FUNCTIONS)
    text = "\n".join([*operand.lines, operand.text])
    names = {old: new for old, new in zip(AXES, rng.sample(NAMES, len(AXES)), strict=True) if f"{old}[" in text}
    *lines, last = re.sub(r"COUNT(\(.*?\))", r"(1 if \1 else 0)", text).split("\n")
    args = [lp.GlobalArg("out", shape="n,m"), lp.ValueArg("n,m", np.int32), ...]
    domains = [ROWS, TERMS][: 1 + operand.has_sum]
    serial = lp.make_kernel(domains, [*lines, f"out[i,j] = {last}"], args, lang_version=(2018, 2))
    sizes = {"n": rng.choice([1, 5, 18]), "m": rng.choice([17, 70, 300])}
    length = {"i": sizes["n"], "j": sizes["m"], "c": rng.choice([3, 20])}
    arrays = {
        name: integers(operand.dtypes[name], [length[k] for k in AXES[name].split(",")], rng.getrandbits(32))
        for name in names
    }
    stored = run(serial, queue, **arrays, **sizes)["out"]
    stored = stored.view(np.uint8) != 0 if stored.dtype == bool else stored

    text = re.sub(r"\b(\w)\[", lambda match: f"{names[match[1]]}[", text.replace("COUNT", ""))
    print(form, function, text, {names[name]: array.dtype.name for name, array in arrays.items()}, sizes)
    values, indices = reduced(form, queue, text, function, **{names[k]: a for k, a in arrays.items()}, **sizes)
    assert values.dtype == stored.dtype
    expected = oracle(stored, function)
    assert_same(indices, expected[1])
    np.testing.assert_array_equal(values.view(np.uint8) != 0 if values.dtype == bool else values, expected[0])


SHORT_ROWS = [
    Form(f"{form}_short", lambda k, d=d: argred.parallelize(k, d, {"n": 2**20, "m": 17}))
    for form, d in zip(TUNED[:2], (CPU, GPU), strict=True)
]


@pytest.mark.filterwarnings("ignore::pyopencl.CompilerWarning")  # of comparisons whose outcome is known
@pytest.mark.parametrize("form", [*PLAIN, UNTUNED[-1], *TUNED, *SHORT_ROWS], ids=repr)
@pytest.mark.parametrize("number", range(4))
def test_drawn_operand_equals_the_serial_form(queue, request, form, number):
    for turn in range(request.config.getoption("--effort")):
        check_operand(queue, form, random.Random(f"{request.config.getoption('--draw')} {form} {number} {turn}"))
