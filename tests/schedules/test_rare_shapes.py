"""The general schedule, on kernels of rare shapes and at the limits of a device."""

import re
import signal
from dataclasses import replace
from math import prod

import loopy as lp
import numpy as np
import pytest
from pymbolic import evaluate
from pyopencl.array import to_device
from pyopencl.tools import get_or_register_dtype
from schedules.users_kernels import DEVICES, HISTOGRAM, MANY_FIELDS, Case
from support import GPU, assert_same, run

import argred
from argred.schedules.general.splitting import MAX_KEPT

pytestmark = pytest.mark.filterwarnings("error::argred.SerialScheduleWarning")
both = pytest.mark.parametrize("kind", DEVICES)

LINE, ROWS = "{[i]: 0<=i<n}", "{[i,j]: 0<=i<n and 0<=j<m}"
LONG, LARGE = {"n": 2**24}, {"n": 2**14, "m": 2**14}


@pytest.fixture(autouse=True)
def deadline():
    """A planner that goes in circles fails its test, after a minute of computing."""
    earlier = signal.signal(signal.SIGVTALRM, lambda *_: pytest.fail("this does not end"))
    signal.setitimer(signal.ITIMER_VIRTUAL, 60)
    yield
    signal.setitimer(signal.ITIMER_VIRTUAL, 0)
    signal.signal(signal.SIGVTALRM, earlier)


def floats(names, shape, **options):
    return lp.GlobalArg(names, np.float32, shape=shape, **options)


def only_nest(t_unit, kind, sizes):
    (nest,) = argred.describe_schedule(t_unit, DEVICES[kind], sizes).nests
    return nest


def red_black(u):
    for first in (1, 2):
        u[first:-1:2] = u[first - 1 : -2 : 2] + u[first + 1 :: 2]
    return {"u": u}


#: The loops have strides, and only those keep their iterations apart.
RED_BLACK = Case(
    ["{[r]: 1<=r<n-1 and r mod 2 = 1}", "{[b]: 1<=b<n-1 and b mod 2 = 0}"],
    """
    u[r] = u[r-1] + u[r+1] {id=red, dep=*}
    u[b] = u[b-1] + u[b+1] {id=black, dep=red}
    """,
    LONG,
    {"u": "n"},
    red_black,
    [(1,), (3,), (4,), (67,), (70_002,)],
    (floats("u", "n"),),
)

#: An argument without a shape is read with a stride of 2, and a condition is an array without axes.
BARE_ARGUMENTS = Case(
    LINE,
    """
    for i
      <> even = pairs[2*i] {id=load}
      out[i] = out[i] + even {id=add, dep=load}
      if flag[()]
        out[i] = 3*out[i] {id=scale, dep=add}
      end
    end
    """,
    LONG,
    {"out": "n"},
    lambda out, pairs, flag: {"out": (out + pairs[::2]) * (3 if flag else 1)},
    [(1,), (16,), (67,), (70_002,)],
    (floats("out", "n"), floats("pairs", None), lp.GlobalArg("flag", np.int32, shape=())),
    prepare=lambda at, _: {"pairs": np.arange(2 * at["n"], dtype=np.float32), "flag": np.array(at["n"] % 2, np.int32)},
)


def flags(a):
    return {"some": (a > 3).any(1), "every": (a > -4).all(1), "seen": (a == 2).any(1), "clean": (a != -3).all(1)}


INTEGER_FLAGS = Case(
    ["{[i]: 0<=i<n}", "{[j]: 0<=j<m}"],
    """
    for i
      <int32> one = 0 {id=start_one}
      <int32> each = 1 {id=start_each}
      <int32> raised = 0 {id=start_raised}
      <int32> cleared = 1 {id=start_cleared}
      for j
        one = one or a[i,j] > 3 {id=add_one, dep=start_*}
        each = each and a[i,j] > -4 {id=add_each, dep=start_*}
        if a[i,j] == 2
          raised = 1 {id=add_raised, dep=start_*}
        end
        cleared = 0 if a[i,j] == -3 else cleared {id=add_cleared, dep=start_*}
      end
      some[i] = one {dep=add_*}
      every[i] = each {dep=add_*}
      seen[i] = raised {dep=add_*}
      clean[i] = cleared {dep=add_*}
    end
    """,
    {"n": 1, "m": 2**24},  # with one row, only the flags' loop can be spread
    {"a": "n,m"},
    flags,
    [(3, 0), (1, 1), (67, 15), (67, 131), (1, 70_001)],
)


def histograms(key, counts):
    np.add.at(counts, (np.arange(len(key))[:, None], key), 1)
    return {"counts": counts}


#: The rows are too few for the device, so the long loop has to be cut too.
HISTOGRAM_OF_EACH_ROW = Case(
    ROWS,
    "counts[i,key[i,j]] = counts[i,key[i,j]] + 1 {id=count}",
    {"n": 1, "m": 2**24, "bins": 32},
    {"counts": "n,bins"},
    histograms,
    [(1, 1, 1), (2, 0, 3), (3, 1031, 5), (19, 67, 70), (2, 70_001, 33)],
    (lp.GlobalArg("key", np.int32, shape="n,m"), floats("counts", "n,bins"), lp.ValueArg("bins", np.int32)),
    "i,j",
    prepare=lambda at, _: {"key": np.random.default_rng(0).integers(0, at["bins"], (at["n"], at["m"]), np.int32)},
)

#: In its last rows, the inner loop would end before it starts.
UNSIGNED_SIZE = Case(
    ["{[i]: 0<=i<n}", "{[j]: i+2<=j<n}"],
    "for i\n ix[i] = argmin(j, a[i,j], j) {id=pick}\n total[i] = sum(j, a[i,j])\n end",
    {"n": 2**13},
    {"a": "n,n"},
    lambda a: {
        "ix": [i + 2 + row[i + 2 :].argmin() if i + 2 < len(a) else -1 for i, row in enumerate(a)],
        "total": np.triu(a, 2).sum(1),
    },
    [(1,), (2,), (3,), (67,)],
    (floats("a", "n,n"), lp.ValueArg("n", np.uint32)),
)


def past_the_pivot(x, u):
    for i in range(2, len(x) - 2):
        x[i] += x[u]
    return {"x": x}


#: The pivot lies before the loop's range, at either end of it, inside, or after it.
PIVOT_ANYWHERE = Case(
    "{[i]: 2<=i<n-2 and 0<=u<n}",
    "x[i] = x[i] + x[u] {id=add}",
    {"n": 2**24, "u": 2**23},
    {"x": "n"},
    past_the_pivot,
    [(1, 0), (4, 2), (5, 2), *((67, u) for u in (0, 1, 2, 3, 35, 63, 64, 65, 66)), (7001, 5000)],
    (floats("x", "n"),),
    prepare=lambda at, given: {"x": given["x"] + 5, "u": np.int32(at["u"])},
)

#: Each case, and the instructions that have to be spread.
SPREAD = {
    "red_black": (RED_BLACK, ["red", "black"]),
    "bare_arguments": (BARE_ARGUMENTS, ["scale"]),
    "integer_flags": (INTEGER_FLAGS, ["add_one"]),
    "histogram_of_each_row": (HISTOGRAM_OF_EACH_ROW, ["count"]),
    "pivot_anywhere": (PIVOT_ANYWHERE, ["add"]),
    "unsigned_size": (UNSIGNED_SIZE, ["pick"]),
}


@pytest.mark.either_schedule
@both
@pytest.mark.parametrize("name", SPREAD)
def test_rare_kernel_is_spread_and_right(queue, name, kind):
    case, ids = SPREAD[name]
    assert all(case.nest_of(DEVICES[kind], insn_id).spread for insn_id in ids)
    case.check(queue, DEVICES[kind])


@both
@pytest.mark.parametrize(("formula", "is_spread"), [("n - 1 - i", True), ("i // 2", False)])
def test_formula_in_a_scalar_index_counts_in_the_proof(kind, formula, is_spread):
    text = f"for i\n <> k = {formula} {{id=place}}\n out[k] = a[i] {{dep=place}}\n end"
    assert only_nest(argred.make_kernel(LINE, text, [floats("a,out", "n"), ...]), kind, LONG).spread == is_spread


@both
@pytest.mark.parametrize(("start", "is_spread"), [(0, True), (5, False)])
def test_integer_is_a_flag_only_if_it_starts_as_one(kind, start, is_spread):
    text = f"""
    <int32> seen = {start} {{id=start}}
    seen = 1 if a[i] > 3 else seen {{id=see, dep=start}}
    out = seen {{dep=see}}
    """
    assert only_nest(argred.make_kernel(LINE, text), kind, LONG).spread == is_spread


def last_store_wins(a, to, b):
    for k, value in zip(to, a, strict=True):
        b[k] = value
    return {"b": b}


#: The load of k can be parted from the store. What is left looks like the same loop again.
LOADED_INDEX = Case(
    LINE,
    "for i\n <> k = to[i] {id=load}\n b[k] = a[i] {id=put, dep=load}\n end",
    {"n": 2**25},
    {"a": "n", "b": "n"},
    last_store_wins,
    [(1,), (67,), (7001,)],
    (floats("b", "n", is_input=True), lp.GlobalArg("to", np.int32, shape="n")),
    prepare=lambda at, _: {"to": np.random.default_rng(0).integers(0, at["n"], at["n"], np.int32)},
)


@pytest.mark.either_schedule
@both
def test_stores_at_a_loaded_index_keep_their_order(queue, kind):
    with pytest.warns(argred.SerialScheduleWarning, match="the loop over 'i' carries a dependency through 'b'"):
        LOADED_INDEX.check(queue, DEVICES[kind])


@both
def test_store_into_a_field_keeps_the_other_fields(queue, kind):
    pair = get_or_register_dtype("argred_test_pair", np.dtype([("low", np.float32), ("at", np.int32)]))
    declaration = ("10_pair", "typedef struct { float low; int at; } argred_test_pair;")
    args = [floats("a", "n,m"), lp.GlobalArg("out", pair, shape="n", is_input=True), ...]
    t_unit = argred.make_kernel(ROWS, "out[i].low = min(j, a[i,j])", args, preambles=[declaration])
    assert only_nest(t_unit, kind, LARGE).spread
    a, out = np.random.default_rng(0).random((67, 5), np.float32), np.full(67, 7, pair)
    out = run(argred.parallelize(t_unit, DEVICES[kind], LARGE), queue, a=a, out=out)["out"]
    assert_same(out["low"], a.min(1))
    assert_same(out["at"], np.full(67, 7))


@pytest.mark.either_schedule
@both
def test_sizes_can_be_fixed_after_scheduling(queue, kind):
    """The copies of the bins have a shape with a condition in it."""
    t_unit = argred.parallelize(HISTOGRAM.unit(), DEVICES[kind], HISTOGRAM.hints)
    t_unit = lp.fix_parameters(t_unit, n=1031, m=5)
    HISTOGRAM.compare(lambda n, m, **arrays: run(t_unit, queue, **arrays), [(1031, 5)])


@pytest.mark.either_schedule
@both
def test_unrolled_loop_picks_among_separate_arrays(queue, kind):
    """Its iname has to stay a constant, although a size may cut the loop short."""
    args = [floats("x", "3,n"), floats("out", "n,3", is_input=True), ...]
    t_unit = argred.make_kernel("{[i,c]: 0<=i<n and 0<=c<3 and c<m}", "out[i,c] = (c+1) * x[c,i]", args)
    t_unit = lp.tag_inames(lp.tag_array_axes(t_unit, "x", "sep,c"), {"c": "unr"})
    assert only_nest(t_unit, kind, LONG).spread
    t_unit = argred.parallelize(t_unit, DEVICES[kind], LONG)
    x, parts = np.arange(3 * 67, dtype=np.float32).reshape(3, -1), np.empty(3, object)
    parts[:] = [to_device(queue, row) for row in x]
    for m in (0, 2, 5):
        out = run(t_unit, queue, x=parts, out=np.zeros((67, 3), np.float32), n=67, m=m)["out"]
        assert_same(out, x.T * [c + 1 if c < m else 0 for c in range(3)])


def split_rows(tag):
    text = "for i\n ix[i] = argmin(j, a[i,j], j)\n total[i] = sum(k, a[i,k])\n end"
    t_unit = argred.make_kernel("{[i,j,k]: 0<=i<n and 0<=j,k<m}", text, [floats("a", "n,m"), ...])
    return lp.split_iname(t_unit, "i", 2, inner_tag=tag)


@both
@pytest.mark.parametrize("tag", ["unr", "ilp"])
def test_rows_with_an_unrolled_inner_loop_are_spread(tag, kind):
    nest = only_nest(split_rows(tag), kind, LARGE)
    assert (nest.spread, nest.vectorized) == (True, True)


@pytest.mark.either_schedule
@both
def test_unrolled_inner_loop_stops_at_the_last_row(queue, kind):
    t_unit = argred.parallelize(split_rows("ilp"), DEVICES[kind], LARGE)
    for n in (1, 2, 67):
        a = np.random.default_rng(0).integers(0, 9, (n, 131)).astype(np.float32)
        # The results go into the front of longer arrays, so that a store too many shows.
        ix, total = (to_device(queue, np.full(n + 1, -7, dtype)) for dtype in (np.int32, np.float32))
        run(t_unit, queue, a=a, ix=ix[:n], total=total[:n])
        assert_same(ix.get(), [*a.argmin(1), -7])
        assert_same(total.get(), [*a.sum(1), -7])


@both
def test_loop_whose_results_nothing_reads_leaves_no_iname_for_loopy_to_warn_of(kind):
    text = "for i\n <> unused = 2*a[i,j]\n out[i] = a[i,0]\n end"
    t_unit = argred.parallelize(argred.make_kernel(ROWS, text, [floats("a", "n,m"), ...]), DEVICES[kind], LARGE)
    assert not re.search(r"\bj\b|unused", argred.generate_code(t_unit))
    assert "j" not in t_unit.default_entrypoint.all_inames()


def elements_of_all_workers(kind, m):
    """Each row has an array of *m* elements to itself, and there are rows for every worker."""
    text = "for i\n row[j] = 2*a[i,j] {id=fill}\n out[i] = sum(k, row[k] * row[m-1-k]) {dep=fill}\n end"
    args, sizes = [floats("a", "n,m"), lp.TemporaryVariable("row", np.float32, "m"), ...], {"n": 2**16, "m": m}
    t_unit = argred.make_kernel("{[i,j,k]: 0<=i<n and 0<=j,k<m}", text, args)
    assert only_nest(t_unit, kind, sizes).spread
    declared = argred.parallelize(t_unit, DEVICES[kind], sizes).default_entrypoint.temporary_variables.values()
    return sum(prod(evaluate(tv.shape, sizes)) for tv in declared if tv.address_space == lp.AddressSpace.GLOBAL)


@both
def test_arrays_of_all_workers_stay_within_the_budget(kind):
    assert MAX_KEPT // 4 < elements_of_all_workers(kind, 2**19) <= MAX_KEPT


def test_tile_of_rows_shrinks_until_their_arrays_are_within_the_budget():
    """The budget has room for 64 rows, and there are two cores."""
    assert elements_of_all_workers("cpu", MAX_KEPT // 64) <= MAX_KEPT


@pytest.mark.filterwarnings("ignore::argred.SerialScheduleWarning")
@pytest.mark.parametrize(("n", "is_kept"), [(MAX_KEPT, True), (MAX_KEPT + 1, False)])
def test_loop_is_parted_only_if_what_passes_is_within_the_budget(n, is_kept):
    text = "for i\n <> k = argmin(j, a[i,j], j) {id=pick}\n last[k] = i {dep=pick}\n end"
    t_unit = argred.make_kernel(ROWS, text, [floats("a", "n,m"), lp.GlobalArg("last", np.int32, shape="m"), ...])
    assert ("workers share i" in str(only_nest(t_unit, "cpu", {"n": n, "m": 64}))) == is_kept


def statements_once_unrolled(source, word):
    """How many statements with *word* the compiler has, after it has followed the hints to unroll."""
    total, around, hint = 0, {}, None  # around: the copies that the loop at each indentation makes
    for line in filter(str.strip, source.splitlines()):
        depth = len(line) - len(line.lstrip())
        around = {outer: copies for outer, copies in around.items() if outer < depth + (line.strip() == "{")}
        if hint:
            around[depth] = int(hint[1] or int(re.search(r"<= (\d+);", line)[1]) + 1)
        hint = re.search(r"opencl_unroll_hint(?:\((\d+)\))?", line)
        total += prod(around.values()) * (word in line)
    return total


@both
def test_nest_of_tiny_loops_is_not_unrolled_whole(kind):
    domain = "{[i,p,q,r,s]: 0<=i<n and 0<=p,q,r<7 and 0<=s<8}"
    text = "out[i] = sum((p,q,r,s), a[i+p,q,r,s] * w[p,q,r,s])"
    t_unit = lp.add_dtypes(argred.make_kernel(domain, text), {"a,w": np.float32})
    source = argred.generate_code(argred.parallelize(t_unit, DEVICES[kind], {"n": 2**16}))
    assert 8 <= statements_once_unrolled(source, "w[") < 7 * 7 * 7


@pytest.mark.parametrize("local_bytes", [8 << 10, 48 << 10])
def test_results_of_a_team_fit_into_local_memory(local_bytes):
    device = replace(DEVICES["gpu"], local_bytes=local_bytes)
    source = argred.generate_code(argred.parallelize(MANY_FIELDS.unit(), device, MANY_FIELDS.hints))
    launches = [re.findall(r"__local (\w+) \w+\[(\d+)\];", launch) for launch in source.split("__kernel")]
    most = max(
        sum({"char": 1, "int": 4, "float": 4, "double": 8}[t] * int(n) for t, n in arrays) for arrays in launches
    )
    assert local_bytes // 4 < most <= local_bytes


def test_function_that_decides_a_winner_in_a_later_launch_is_exact(queue):
    """The two rows are neighbouring floats, which the exp of a vector would put into another order."""
    text = "b[i,j] = exp(a[i,j])\n ix[s] = argmax(r, b[r,s], r)"
    t_unit = argred.make_kernel("{[i,j,r,s]: 0<=i,r<n and 0<=j,s<m}", text, [floats("a,b", "n,m"), ...])
    low = np.random.default_rng(0).uniform(0, 0.5, 4000).astype(np.float32)
    a = np.stack([low, np.nextafter(low, np.float32(1))])
    scheduled = argred.parallelize(t_unit, DEVICES["cpu"], {"n": 2000, "m": 2000})
    serial, spread = (run(each, queue, a=a, b=np.zeros_like(a)) for each in (t_unit, scheduled))
    np.testing.assert_array_equal(spread["ix"], serial["b"].argmax(0))


@pytest.mark.parametrize(("row", "reads_on"), [("i", True), ("(i + 5) % 1024", False)])
def test_short_rows_are_read_past_their_end_only_if_they_lie_evenly_apart(row, reads_on):
    """Else a lane in the middle may hold the last row of the buffer."""
    text = f"ix[i] = argmin(j, max(c, abs(x[{row},c] - y[j,c])), j)"
    args = [floats("x", "1024,13"), floats("y", "m,13"), ...]
    t_unit = argred.make_kernel("{[i,j,c]: 0<=i<1024 and 0<=j<m and 0<=c<13}", text, args)
    assert ("has_room" in argred.generate_code(argred.parallelize(t_unit, DEVICES["cpu"], {"m": 32}))) == reads_on


def test_instruction_outside_of_all_loops_is_in_one_nest():
    text = "<> p = argmin(j, a[j], j) {id=first}\n o = argmin(k, where(k != p, a[k]), k) {id=second}"
    t_unit = argred.make_kernel("{[j,k]: 0<=j,k<n}", text, [floats("a", "n"), ...])
    nests = argred.describe_schedule(t_unit, DEVICES["cpu"], LONG).nests
    assert [nest.instructions for nest in nests] == [("first",), ("second",)]


def test_length_of_a_ragged_loop_is_hidden_from_nvidias_compiler(queue):
    """Its assembler can get such a length wrong. With other drivers, only the source shows the cure."""
    text = "out[i] = product(j, a[i,j])\n ix[i] = argmin(k, a[i,k], k)"
    t_unit = argred.make_kernel(
        ["{[i,k]: 0<=i<n and 0<=k<m}", "{[j]: 0<=j<m and j<i}"], text, [floats("a", "n,m"), ...]
    )
    t_unit = argred.parallelize(t_unit, DEVICES["gpu"], {"n": 2**16, "m": 8})
    assert re.search(r"j_count = .*argred_count\(", argred.generate_code(t_unit))
    a = np.random.default_rng(0).integers(1, 3, (17, 9)).astype(np.float32)
    np.testing.assert_array_equal(run(t_unit, queue, a=a)["out"], [row[:i].prod() for i, row in enumerate(a)])


@pytest.mark.parametrize(
    "choice",
    [
        "out[i] = a[i] if keep[i] > 0 else best[i]",
        "<> own = a[i]\n out[i] = 2*best[i] if keep[i] > 0 else 2*own",
        "if keep[i] > 0\n out[i] = a[i] {id=kept}\n else\n out[i] = best[i] {dep=kept}\n end",
    ],
    ids=["expression", "temporary", "statements"],
)
def test_input_that_is_chosen_beside_a_result_is_not_restrict(choice):
    """NVIDIA's compiler would read both through its cache for constant data."""
    text = f"for i\n best[i], ix[i] = argmin(j, b[i,j], j)\n {choice}\n end"
    t_unit = argred.make_kernel(ROWS, text, [floats("a,keep,best", "n"), floats("b", "n,m"), ...])
    for unit in (t_unit, argred.parallelize(t_unit, DEVICES["gpu"], LARGE)):
        source = argred.generate_code(unit)
        assert re.search(r"float const \*a\b", source)
        assert re.search(r"__restrict__ keep\b", source)


def test_condition_around_a_whole_launch_is_tested_on_the_device(queue):
    text = "if flag > 0\n note = 7 {id=note}\n end\n ix[i] = argmin(j, a[i,j], j)"
    t_unit = argred.make_kernel(ROWS, text, [floats("flag,note", (), is_input=True), floats("a", "n,m"), ...])
    t_unit = argred.parallelize(t_unit, DEVICES["gpu"], LARGE)
    for flag, note in [(1, 7), (0, 3)]:
        given = {"flag": np.array(flag, np.float32), "note": np.array(3, np.float32), "a": np.eye(3, dtype=np.float32)}
        assert run(t_unit, queue, **given)["note"] == note


def test_halves_of_a_loop_in_one_launch_are_planned_apart(queue):
    """The first half is spread. The second keeps the last value, and so its order."""
    text = """
    last = 1 {id=start}
    for i
      <> t = a[i] {id=read}
      last = t {id=keep, dep=start:read}
    end
    out = last {id=store, dep=keep}
    ix = argmax(j, out, j) {dep=store}
    """
    args = [floats("a", "n"), floats("out", (), is_input=False), lp.TemporaryVariable("last", np.float32, ()), ...]
    t_unit = argred.make_kernel("{[i,j]: 0<=i,j<n}", text, args)
    a = np.arange(1, 18, dtype=np.float32)
    assert run(argred.parallelize(t_unit, GPU, {"n": 4096}), queue, a=a)["out"] == a[-1]
