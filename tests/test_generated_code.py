"""Generated source reads as if written by hand, and computes the bits that loopy's own source does."""

import re
from dataclasses import replace
from itertools import combinations

import loopy as lp
import numpy as np
import pymbolic.primitives as p
import pytest
from support import C_TARGET, CPU, GPU, ROOT, assert_same, every_compiler, run

import argred
from argred.backends.c.entries import entry_function
from argred.compat.c_functions import source_and_arguments
from argred.compat.targets import with_extended_target, with_threads
from argred.ir.expressions import Converted, transform
from argred.passes.inlining import to_step_form
from argred.schedules import schedule_typed
from argred.schedules.table import Machine
from argred.schedules.writer import LANEWISE

ROWS = "{[i,j]: 0<=i<n and 0<=j<m}"
GOLDEN = sorted(path for path in (ROOT / "tests" / "golden").rglob("*") if path.is_file())
every_file = pytest.mark.parametrize("path", GOLDEN, ids=lambda path: path.name)

CLUTTER = {
    "a neutral operand": r"[-+] 0\b(?!\.)|\* 1\b(?!\.)|[(\[=,] ?(0 [-+*]|0 <<|1 \*) ",
    "a negated summand": r"\+ -",
    "a cast of a constant": r"\((u?int|u?long|int\d\d_t|bool|float|double)\) \(-?[\d.]+f?\)",
    "an upper bound less one": r"<= \w+ - 1;|\w+ - 1 >= 0\)\n",
    "an include that is repeated": r"(?s)(#include <stdint.h>).*\1",
}


def functions_in(source):
    """The name, the parameters and the body of each."""
    found = re.findall(r"(\w+)\(([^()\n]*)\)\n(\{\n.*?\n\})", source, re.DOTALL)
    assert found
    return [
        (name, [part.split()[-1].lstrip("*") for part in parameters.split(",")], body)
        for name, parameters, body in found
    ]


@every_file
@pytest.mark.parametrize("kind", CLUTTER)
def test_arithmetic_is_folded(path, kind):
    assert not re.search(CLUTTER[kind], path.read_text())


@every_file
def test_every_variable_is_read(path):
    declaration = r"(?m)^ +(?:__local |__shared__ )?(?!return)\w+ (?:const )?(\w+)(?:\[.*\])?(?: = .*)?;$"
    for _, _, body in functions_in(path.read_text()):
        # A prefetch has a result only because loopy has no call without one.
        reads = re.sub(r"(?m)^ +\w+(\.\w+)? = (?!argred_prefetch)", "", re.sub(declaration, "", body))
        reads = re.sub(r"(?m)^ +\w+(\[.*?\](\.\w+)? = )", r"\1", reads)
        assert [name for name in re.findall(declaration, body) if not re.search(rf"\b{name}\b", reads)] == []


@every_file
def test_every_argument_is_used(path):
    for name, parameters, body in functions_in(path.read_text()):
        if not name.startswith("rows"):  # the user's kernel
            assert [parameter for parameter in parameters if not re.search(rf"\b{parameter}\b", body)] == []


@every_file
def test_no_size_is_passed_twice(path):
    for arguments in re.findall(r"(?m)^ +argred_argmin\((.*)\);$", path.read_text()):
        assert len(set(arguments.split(", "))) == len(arguments.split(", "))


@pytest.mark.parametrize("device", [CPU, GPU], ids=["cpu", "gpu"])
def test_no_two_sizes_that_the_host_computes_are_always_equal(device):
    args = [lp.GlobalArg("a", np.float32, shape="n,m", strides="pitch,1"), lp.ValueArg("n,m,pitch", np.int64), ...]
    knl = argred.make_kernel(ROWS, "v[i], ix[i] = argmin(j, a[i,j], j)", args, name="rows", index_dtype=np.int64)
    t_unit, (grid,) = schedule_typed(to_step_form(knl), "rows", replace(Machine.of(device), units=1024), None)
    samples = [{"n": n, "m": m, "pitch": m + 3} for n in (1, 3, 40, 1000, 10**6) for m in (5, 1000, 10**7, 2**31)]
    for values in samples:
        grid.add_to(values)
    t_unit = lp.linearize(lp.preprocess_kernel(t_unit))
    for names in source_and_arguments(t_unit, lp.generate_code_v2(t_unit))[1].values():
        sizes = {name: tuple(values[name] for values in samples) for name in names if name in samples[0]}
        assert [(a, b) for a, b in combinations(sizes, 2) if sizes[a] == sizes[b]] == []


@every_file
def test_no_vector_is_taken_apart_lane_by_lane(path):
    """But for a load on a GPU, which has four lanes and no instruction that computes with them at once."""
    assert not re.search(r"\.s[4-9a-f]\b" if "gpu" in path.name else r"\.s[2-9a-f]\b", path.read_text())


def test_users_kernel_keeps_its_arguments(queue):
    text = "<> idle = spare\nv, ix = argmin(j, a[j], j)"
    args = [lp.ValueArg("spare", np.int32), lp.GlobalArg("a", np.float32, shape="n"), ...]
    knl = argred.make_kernel("{[j]: 0<=j<n}", text, args, name="kept")
    (*_, (_, parameters, body)) = functions_in(argred.generate_code(knl))
    assert "spare" in parameters
    assert "idle" not in body
    assert run(knl, queue, a=np.float32([2, 1]), spare=0)["ix"] == 1


def test_variable_that_only_a_macro_reads_is_kept(queue):
    store = lp.CInstruction([], "out[0] = SCALED(3);", frozenset(["scale"]), "out[0]", depends_on=frozenset(["set"]))
    text = ["<float32> scale = 2 {id=set}", store, "v, ix = argmin(j, a[j], j)"]
    args = [lp.GlobalArg("out", np.float32, shape=1, is_input=False), lp.GlobalArg("a", np.float32, shape="n"), ...]
    knl = argred.make_kernel("{[j]: 0<=j<n}", text, args, preambles=[("macro", "#define SCALED(x) (scale * (x))")])
    assert run(knl, queue, a=np.float32([2, 1]))["out"] == [6]


@pytest.mark.parametrize("reduces", ["caller", "callee"])
def test_merged_kernel_agrees_with_its_caller_on_the_arguments(queue, reduces):
    args = [lp.ValueArg("n", np.int32), lp.GlobalArg("x, y", np.float32, shape="n")]

    def make(role, domain, text):
        if role == reduces:
            text += "\n<> v, <> ix = argmin(j, x[j], j)"
            return argred.make_kernel([domain, "{[j]: 0<=j<n}"], text, args, name=role)
        return lp.make_kernel(domain, text, args, name=role, lang_version=(2018, 2))

    callee = make("callee", "{[k]: 0<=k<n}", "y[k] = 2*x[k]")
    caller = make("caller", "{[k,l]: 0<=k,l<n}", "[k]: y[k] = callee(n, [l]: x[l])")
    knl = lp.merge([caller, callee]).with_entrypoints("caller")
    assert run(knl, queue, x=np.float32([2, 1]))["y"].tolist() == [4, 2]


INPUTS = {"f": "f4", "g": "f4", "d": "f8", "b": "i1", "c": "u1", "s": "i4", "u": "u4", "w": "i8"}
#: The type of each target, and its value. A capital is an array's lane, and l the number of that lane.
VECTOR_STATEMENTS = [
    ("f4", "abs(F - G)"), ("f4", "F*G - F"), ("f4", "F - F*G"), ("f4", "(F - G)**2 + 0.1"), ("f8", "0.1*F + D"),
    ("f4", "S*F - B"), ("f4", "F + 0"), ("f4", "0*F"), ("f4", "-F"), ("f8", "W"), ("i1", "B - C"), ("i4", "B*C + 1*B"),
    ("i8", "W - U"), ("i8", "W + S"), ("u4", "U - 3*U"), ("i4", "(F < G) + (B != 0) + (D >= F)"), ("i8", "W + l"),
    ("f4", "F if B > 0 else G"), ("i1", "1 if D < 0 else 0"), ("f8", "S if U > C else D"), ("i4", "size - 1 + 1 + l"),
    ("i4", "l <= -1 + count"), ("f4", "F + held(G + F*G)"), ("f4", "F*held(G*F)"), ("f8", "D*byte(-1)"),
    ("i4", "S + byte(300)"), ("f8", "F + (G + D)"), ("f8", "D*(F*G*D)"),
]  # fmt: skip
SCALAR_STATEMENTS = [("f4", "exp(F)"), ("i8", "W // 3 - U"), ("i8", "W // 3 - count"), ("i4", "l // 2 <= -1 + count")]


def held(expr):
    """``held(x)`` is x as a float32 temporary would hold it, and ``byte(x)`` as a uint8 would."""
    dtype = isinstance(expr, p.Call) and {"held": np.float32, "byte": np.uint8}.get(expr.function.name)
    return Converted(dtype, *expr.parameters) if dtype else None


def lanewise_kernel(statements, tag, target=None):
    lanes = [f"l{k}" for k in range(len(statements))]
    text = [f"{name}_lanes[lane] = {name}[i, lane] {{id=load_{name}}}" for name in INPUTS]
    for lane, (_, value) in zip(lanes, statements, strict=True):
        value = re.sub(r"\b[A-Z]\b", lambda match: f"{match[0].lower()}_lanes[l]", value)
        text.append(re.sub(r"\bl\b", lane, f"out_{lane}[i, l] = {value} {{dep=load_*}}"))
    args = [lp.ValueArg("size", np.int32), lp.ValueArg("count", np.uint32)]
    args += [lp.GlobalArg(f"out_{lane}", t, shape=(8, 16)) for lane, (t, _) in zip(lanes, statements, strict=True)]
    for name, dtype in INPUTS.items():
        args.append(lp.GlobalArg(name, dtype, shape=(8, 16)))
        args.append(lp.TemporaryVariable(f"{name}_lanes", dtype, (16,), lp.AddressSpace.PRIVATE, dim_tags="vec"))
    domains = ["{[i]: 0<=i<8}", *(f"{{[{lane}]: 0<={lane}<16}}" for lane in ("lane", *lanes))]
    knl = lp.make_kernel(domains, ["for i", *text, "end"], args, lang_version=(2018, 2), target=target)
    main = knl.default_entrypoint
    instructions = [insn.copy(expression=transform(insn.expression, held)) for insn in main.instructions]
    knl = knl.with_kernel(main.copy(instructions=instructions))
    return lp.tag_inames(knl, {"lane": "unr", **dict.fromkeys(lanes, tag)})


def lane_data():
    rng = np.random.default_rng(0)
    data = {name: rng.integers(0, 256, 1024, np.uint8).view(t)[:128].reshape(8, 16) for name, t in INPUTS.items()}
    data |= {name: rng.standard_normal((8, 16)).astype(INPUTS[name]) for name in "fgd"}
    data["f"][0, :3], data["w"] = (-0.0, 0.0, 1e-30), data["w"] >> 2
    return data


@pytest.mark.filterwarnings("ignore::pyopencl.CompilerWarning")  # of wide vectors
def test_vector_operations_give_the_bits_of_loopys_scalar_code(queue):
    statements, data = VECTOR_STATEMENTS + SCALAR_STATEMENTS, lane_data()
    knl = with_extended_target(lanewise_kernel(statements, LANEWISE))
    source = lp.generate_code_v2(knl).device_code()
    assert source.count("vstore16(") == len(VECTOR_STATEMENTS)
    plain = lanewise_kernel(statements, "unr")
    for count in (0, 5):
        outs = [run(k, queue, **data, size=7, count=count) for k in (knl, with_extended_target(plain), plain)]
        for k, (_, value) in enumerate(statements):
            vector, scalar, loopys = (out[f"out_l{k}"].tobytes() for out in outs)
            assert vector == scalar, value
            assert scalar == loopys or re.search(r"^F - F\*G|held|byte", value), value  # loopy's text differs there


#: C has code of its own for these: narrow arithmetic, each kind of conversion, extremes, and permutations.
C_STATEMENTS = [
    ("u1", "B*C + 7"), ("i2", "B*C - S"), ("i1", "(B ^ C) if B < 3 else (C >> 2)"), ("u1", "C if C < 200 else 300"),
    ("i1", "W"), ("i2", "U"), ("i4", "W"), ("f4", "D"), ("f4", "W"), ("f8", "C"), ("f4", "B"), ("i8", "F*1000"),
    ("i2", "D*100"), ("u8", "U"), ("i8", "B"), ("i8", "-1 if F < G else 0"), ("i4", "(S >> 3) + (C << 9)"),
    ("f4", "F if F < G else G"), ("f4", "G if F > G else F"), ("f8", "F if F < D else D"), ("i1", "B if B > C else C"),
    ("f4", "fmin(F, G)"), ("f8", "fmax(D, F)"), ("i4", "abs(S >> 1)"), ("f4", "sqrt(abs(F)) + floor(G)"),
    ("f4", "f_lanes[15 - l]"), ("f8", "d_lanes[(5*l + 3) % 16]"), ("i1", "b_lanes[l // 2]"), ("i8", "w_lanes[l % 3]"),
]  # fmt: skip


def in_c(tag, register_bytes, *options):
    """The source of all statements in C, and their results for two values of ``count``."""
    knl = lanewise_kernel(VECTOR_STATEMENTS + C_STATEMENTS + SCALAR_STATEMENTS, tag, C_TARGET)
    knl, data = (
        lp.set_options(with_threads(knl, register_bytes, builder=entry_function), build_options=[*options]),
        lane_data(),
    )
    data["g"][1, :3] = np.nan
    executor = lp.set_options(knl, return_dict=True).executor()
    results = [executor(**data, size=7, count=count)[1] for count in (0, 5)]
    return lp.generate_code_v2(executor.translation_unit_info().t_unit).device_code(), results


@pytest.fixture(scope="module")
def scalar_results():
    return in_c("unr", 16, "-O0")[1]


@every_compiler
@pytest.mark.parametrize("register_bytes", [16, 32, 64])
def test_vectors_in_c_give_the_bits_of_scalar_code(monkeypatch, scalar_results, compiler, register_bytes):
    monkeypatch.setenv("CC", compiler)
    source, results = in_c(LANEWISE, register_bytes)
    stored = set(re.findall(r"ARGRED_VECTOR\(\w+, &\(out_l(\d+)\[", source))
    assert stored >= set(map(str, range(len(VECTOR_STATEMENTS + C_STATEMENTS))))
    for found, expected in zip(results, scalar_results, strict=True):
        for name, array in expected.items():
            assert_same(found[name], array)
