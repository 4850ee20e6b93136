"""``describe_schedule`` and ``SerialScheduleWarning``. Nothing here is compiled."""

import re
import warnings
from dataclasses import replace

import loopy as lp
import numpy as np
import pytest
from pymbolic import evaluate
from schedules.users_kernels import DEVICES, FLOYD_WARSHALL, FLOYD_WARSHALL_IN_PLACE, MEASURED
from support import CPU, GPU

import argred
from argred import SerialScheduleWarning, describe_schedule

pytestmark = pytest.mark.filterwarnings("error::argred.SerialScheduleWarning")
both = pytest.mark.parametrize("device", [CPU, GPU], ids=["cpu", "gpu"])
any_types = pytest.mark.parametrize("dtype", [np.float32, None], ids=["typed", "untyped"])

LARGE, SMALL = {"n": 2**14, "m": 2**14}, {"n": 3, "m": 5}
ROWS = "ix[i] = argmin(j, a[i,j], j) {id=pick}"
SUMS = "total[i] = sum(j, a[i,j]) {id=add}"
SUMMARY = f"{ROWS}\n total[i] = sum(k, a[i,k]) {{id=add}}"
SMOOTH = """
    <float32> level = 0 {id=start}
    for i, j
      level = a[i,j] - level {id=step, dep=start}
      smooth[i,j] = level {id=store, dep=step}
    end
    ix = argmin(k, a[0,k], k) {id=pick}
"""


def kernel(text, dtype=np.float32, **options):
    inames = [name for name in "ijk" if re.search(rf"\b{name}\b", text)]
    domains = [f"{{[{name}]: 0<={name}<{'n' if name == 'i' else 'm'}}}" for name in inames]
    args = [lp.GlobalArg("a", dtype, shape="n,m"), lp.ValueArg("n,m", np.int32), ...]
    t_unit = argred.make_kernel(domains, text, args, assumptions="n>0" * (text is SMOOTH), **options)
    return lp.prioritize_loops(t_unit, "i,j") if text is SMOOTH else t_unit


def nest_of(insn_id, *arguments):
    (nest,) = (nest for nest in describe_schedule(*arguments).nests if insn_id in nest.instructions)
    return nest


def loops_named_in(nest):
    return {
        name for names in re.findall(r"(?:share|along|counts) ([\w, ]+)[;)]", str(nest)) for name in names.split(", ")
    }


def state(nest):
    assert type(nest.spread) is type(nest.vectorized) is bool
    assert (nest.reason is None) == (nest.spread and nest.vectorized)
    return nest.spread, nest.vectorized


@both
@any_types
@pytest.mark.parametrize(("text", "ids"), [(ROWS, ("pick",)), (SUMS, ("add",)), (SUMMARY, ("pick", "add"))])
def test_independent_rows_are_spread_and_vectorized(device, dtype, text, ids):
    t_unit = kernel(text, dtype)
    (nest,) = describe_schedule(t_unit, device, LARGE).nests
    assert (nest.instructions, state(nest)) == (ids, (True, True))
    assert argred.parallelize(t_unit, device, LARGE) != t_unit  # and it does not warn


@pytest.mark.parametrize("kind", DEVICES)
@pytest.mark.parametrize("name", MEASURED)
def test_measured_kernel_has_all_its_ids_and_a_wide_nest(name, kind):
    case = MEASURED[name]
    nests = describe_schedule(case.unit(), DEVICES[kind], case.hints).nests
    written = lp.make_kernel(case.domains, case.text, [*case.args, ...], lang_version=(2018, 2)).default_entrypoint
    assert sorted(i for nest in nests for i in nest.instructions) == sorted(written.id_to_insn)
    reducing = [nest for nest in nests if any(written.id_to_insn[i].reduction_inames() for i in nest.instructions)]
    # One core does a step of Dijkstra's algorithm sooner than others could join it.
    assert set(map(state, reducing)) == {((name, kind) != ("dijkstra", "cpu"), True)}
    assert all(loops_named_in(nest) <= written.all_inames() for nest in nests)


@both
def test_each_nest_prints_one_line(device):
    description = describe_schedule(kernel(SMOOTH), device, LARGE)
    assert len(description.nests) == 2
    for nest, line in zip(description.nests, str(description).splitlines(), strict=True):
        assert line.startswith(f"{', '.join(nest.instructions)}: {'spread' if nest.spread else 'one worker'}, ")
        assert ("vectorized" in line) == nest.vectorized
        assert nest.reason is None or nest.reason in line


@both
@any_types
def test_carried_dependency_is_named_with_its_cure(device, dtype):
    nest = nest_of("step", kernel(SMOOTH, dtype), device, LARGE)
    assert state(nest) == (False, False)
    assert "store" in nest.instructions
    assert re.search(r"'[ij]' carries a dependency through 'level'\. .*write a reduction", nest.reason)


@both
def test_reason_names_the_users_array_and_not_the_scalar_that_carries_its_element(device):
    t_unit = argred.make_kernel("{[i]: 1<=i<n}", "s[i] = a[i] - s[i-1] {id=step}")
    assert nest_of("step", t_unit, device, {"n": 2**24}).reason.startswith(
        "the loop over 'i' carries a dependency through 's'. "
    )


@both
def test_parts_of_a_loop_around_its_pivot_keep_its_name(device):
    assert loops_named_in(FLOYD_WARSHALL_IN_PLACE.nest_of(device, "relax")) == {"i", "j", "k"}


@pytest.mark.parametrize(
    ("domain", "target"),
    [(FLOYD_WARSHALL.domains, lp.OpenCLTarget), ("{[k,i,j]: 0<=k,i,j<n and k<500}", lp.PyOpenCLTarget)],
    ids=["no_host_code", "two_upper_bounds"],
)
@both
def test_steps_that_the_host_cannot_launch_are_named_with_their_cure(domain, target, device):
    nest = nest_of("relax", replace(FLOYD_WARSHALL, domains=domain).unit(target=target()), device, {"n": 1024})
    assert not nest.spread
    assert re.search(r"'k' carries a dependency, and the host cannot launch its steps\. Use PyOpenCL", nest.reason)


@pytest.mark.parametrize(("n", "expected"), [(1, (False, False)), (31, (True, False)), (32, (True, True))])
def test_gpu_is_vectorized_from_a_whole_warp_on(n, expected):
    assert state(nest_of("double", kernel("out[i] = 2*a[i,0] {id=double}"), GPU, {"n": n})) == expected


@both
@any_types
def test_large_serial_nest_warns_once_at_the_call(device, dtype):
    t_unit = kernel(SMOOTH, dtype, name="smoothing")
    with pytest.warns(SerialScheduleWarning) as caught:
        argred.parallelize(t_unit, device, LARGE)
    (warning,) = (warning for warning in caught if warning.category is SerialScheduleWarning)
    assert warning.filename == __file__
    for part in ("'smoothing'", "'step'", nest_of("step", t_unit, device, LARGE).reason):
        assert part in str(warning.message)
    assert "'pick'" not in str(warning.message)


@both
@any_types
@pytest.mark.parametrize("sizes", [None, SMALL, {"n": 2**10}], ids=["no_hints", "small", "one_hint"])
def test_no_warning_unless_the_hints_say_large(device, dtype, sizes):
    t_unit = kernel(SMOOTH, dtype)
    assert not nest_of("step", t_unit, device, sizes).spread
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", SerialScheduleWarning)
        argred.parallelize(t_unit, device, sizes)
    assert SerialScheduleWarning not in [warning.category for warning in caught]


def test_warning_is_not_silenced_with_those_of_loopy():
    assert issubclass(SerialScheduleWarning, Warning)
    assert not issubclass(SerialScheduleWarning, lp.LoopyWarning)


@pytest.mark.parametrize("text", [ROWS, SUMMARY])
def test_small_nest_stays_with_one_core_because_of_its_hints(text):
    nest = nest_of("pick", kernel(text), CPU, SMALL)
    assert not nest.spread
    assert re.search(r"the hints say .*\. Raise them", nest.reason)


@both
def test_kernel_without_an_arg_reduction_asks_for_sizes(device):
    nest = nest_of("add", kernel(SUMS), device)
    assert state(nest) == (False, False)
    assert "no arg-reduction. Pass sizes" in nest.reason


@both
def test_empty_sizes_count_as_given(device):
    t_unit = kernel(SUMS)
    assert state(nest_of("add", t_unit, device, {})) == (True, True)
    assert grid(argred.parallelize(t_unit, device, {}), LARGE) != (1, 1)


@both
@pytest.mark.parametrize("tag", ["unr", "ilp"])
def test_tagged_loop_is_named_with_its_cure(device, tag):
    t_unit = argred.make_kernel("{[i]: 0<=i<4}", "out[i] = 2*a[i] + n {id=double}", [lp.ValueArg("n", np.int32), ...])
    nest = nest_of("double", lp.tag_inames(t_unit, {"i": tag}), device, {"n": 1})
    assert not nest.spread
    assert "'i' is tagged. Leave the tag out" in nest.reason


@both
def test_own_grid_counts_as_spread_and_stays(device):
    t_unit = lp.split_iname(kernel(SUMMARY), "i", 32, outer_tag="g.0", inner_tag="l.0")
    (nest,) = describe_schedule(t_unit, device, LARGE).nests
    assert (nest.instructions, nest.spread) == (("pick", "add"), True)
    assert grid(argred.parallelize(t_unit, device, LARGE), LARGE) == (2**9, 32)


@both
def test_own_atomic_without_a_grid_is_reported(device):
    args = [lp.GlobalArg("a", np.float32, shape="n,m"), lp.GlobalArg("hits", np.int32, shape="m", for_atomic=True), ...]
    text = "for i\n <> k = argmin(j, a[i,j], j) {id=pick}\n hits[k] = hits[k] + 1 {atomic, dep=pick}\n end"
    t_unit = argred.make_kernel("{[i,j]: 0<=i<n and 0<=j<m}", text, args)
    assert re.search(r"an atomic .* Leave those out", nest_of("pick", t_unit, device, LARGE).reason)
    with pytest.warns(SerialScheduleWarning, match="an atomic"):
        argred.parallelize(t_unit, device, LARGE)


COMPLEX = "ix[i] = argmin(j, abs(a[i,j]), j) {id=pick}\n total[i] = sum(k, a[i,k])"


def test_type_that_no_vector_holds_is_named_with_its_cure():
    nest = nest_of("pick", kernel(COMPLEX, np.complex64), CPU, LARGE)
    assert state(nest) == (True, False)
    assert re.search(r"cannot hold '\w+', which is complex64\. Keep its parts", nest.reason)


@both
def test_untyped_subscript_counts_as_an_integer(device):
    args = [lp.GlobalArg("a", shape="n,m"), ...]
    text = "ix[i] = argmin(j, a[route[i],j], j) {id=pick}\n total[i] = sum(k, a[i,k])"
    t_unit = argred.make_kernel("{[i,j,k]: 0<=i<n and 0<=j,k<m}", text, args)
    typed = lp.add_dtypes(t_unit, {"a": np.float32, "route": np.int32})
    assert str(describe_schedule(t_unit, device, LARGE)) == str(describe_schedule(typed, device, LARGE))


def test_every_entrypoint_is_described():
    domain, functions = "{[i,j]: 0<=i<n and 0<=j<m}", ("argmax", "argmin")
    units = [lp.make_kernel(domain, f"v[i], ix[i] = {f}(j, a[i,j], j) {{id={f}}}", name=f"row_{f}") for f in functions]
    nests = describe_schedule(lp.merge(units), CPU, LARGE).nests
    assert [nest.instructions for nest in nests] == [("argmax",), ("argmin",)]


def grid(t_unit, sizes):
    """The groups and the work-items in a group, of a unit with one launch."""
    t_unit = lp.preprocess_kernel(t_unit)
    axes = t_unit.default_entrypoint.get_grid_size_upper_bounds_as_exprs(t_unit.callables_table)
    return tuple(int(np.prod(evaluate(axis, sizes))) for axis in axes)


CHAIN = "for i\n ix[i+1] = argmin(j, abs(a[i,j] - ix[i]), j) {id=pick}\n end"


@pytest.mark.filterwarnings("ignore::argred.SerialScheduleWarning")
@both
@pytest.mark.parametrize(
    ("text", "dtype", "sizes"),
    [
        (SUMS, np.float32, LARGE),
        (SUMS, np.float32, {"n": 1, "m": 512}),
        (SUMS, np.float32, None),
        (SUMS, np.complex64, LARGE),
        (ROWS, np.float32, SMALL),
        (CHAIN, np.float32, {"n": 2**20, "m": 256}),
    ],
    ids=["large", "one_row", "no_hints", "complex", "one_reduction", "chain"],
)
def test_description_is_true_of_the_generated_code(device, text, dtype, sizes):
    t_unit = kernel(text, dtype)
    t_unit = lp.add_dtypes(t_unit, {"ix": np.int32}) if text is CHAIN else t_unit
    (nest,) = describe_schedule(t_unit, device, sizes).nests
    scheduled = argred.parallelize(t_unit, device, sizes)
    groups, items = grid(scheduled, sizes or LARGE)
    assert nest.spread == (groups * items > 1)
    if device is CPU:
        assert nest.vectorized == bool(re.search(r"\bfloat(4|8|16)\b", argred.generate_code(scheduled)))
    else:
        assert nest.vectorized == (items > 1)


@pytest.mark.parametrize(
    ("make", "arguments", "message"),
    [
        (lambda: "ix = argmin(j, a[j], j)", (CPU,), "describe_schedule"),
        (lambda: lp.preprocess_kernel(kernel(ROWS)), (CPU,), "Call describe_schedule before"),
        (lambda: kernel(ROWS), (None,), "describe_schedule takes a pyopencl.Device"),
        (lambda: kernel(ROWS), (CPU, [4, 4]), "sizes maps names to numbers"),
        (lambda: kernel(ROWS), (CPU, {"N": 4}), "'N', which is no scalar argument. These are: m, n"),
        (lambda: kernel(ROWS), (CPU, {"n": 4.5}), "whole number"),
        (lambda: kernel(ROWS, target=lp.CTarget()), (CPU,), "no parallel loops"),
        (lambda: kernel(ROWS, target=lp.CudaTarget()), (CPU,), "for CUDA cannot run"),
    ],
)
def test_bad_argument(make, arguments, message):
    with pytest.raises(argred.ArgredError, match=message):
        describe_schedule(make(), *arguments)
