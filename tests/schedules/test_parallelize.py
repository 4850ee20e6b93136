"""What parallelize spreads, and what it leaves alone."""

import pickle

import loopy as lp
import numpy as np
import pytest
from loopy.kernel.data import GroupInameTag, LocalInameTag, UnrollTag, VectorizeTag
from support import CPU, GPU, assert_same, oracle, run, tricky

import argred
from argred.passes.inlining import to_step_form
from argred.schedules.nests import find_nests

ROWS = "{[i,j]: 0<=i<n and 0<=j<m}"
both = pytest.mark.parametrize("device", [CPU, GPU], ids=["cpu", "gpu"])


def typed(*args, **kwargs):
    return lp.add_dtypes(argred.make_kernel(*args, **kwargs), {"a": np.float32})


def tags(t_unit):
    return {type(tag) for iname in t_unit.default_entrypoint.inames.values() for tag in iname.tags}


@both
def test_flat_reduction_uses_the_whole_device_in_two_stages(queue, device):
    knl = argred.parallelize(typed("{[j]: 0<=j<m}", "v, ix = argmax(j, a[j], j)"), device, {"m": 2**26})
    assert {GroupInameTag, VectorizeTag if device is CPU else LocalInameTag} <= tags(knl)
    assert pickle.loads(pickle.dumps(knl)) == argred.parallelize(knl, device) == knl
    executor = knl.executor(queue.context)
    assert executor.get_code(None).count("__kernel") == 2
    for size in [0, 1, 17, 70_001, 2**21 + 3]:  # the hint is only a hint
        a = np.zeros(size, np.float32)
        a[[size // 3, size // 2, -1][:size]] = 1
        assert executor(queue, a=a)[1][0] == (a.argmax() if size else -1)


@pytest.mark.parametrize(
    ("text", "spread"),
    [
        ("ix[i] = argmin(j, a[i,j], j)", True),
        ("<> k = argmin(j, a[i,j], j) {id=k}\n a[i,k] = 0 {dep=k}", True),
        ("<> t = 2*i\n ix[t] = argmin(j, a[i,j], j)", False),
        ("ix[i//2] = argmin(j, a[i,j], j)", False),
        ("ix[i+1] = argmin(j, a[i,j] + ix[i], j)", False),
        ("hits[argmin(j, a[i,j], j)] = i", False),
        ("<> k = 0 {id=k0}\n for i\n k = argmin(j, a[k,j], j) {id=k, dep=k0}\n ix[i] = k {dep=k}\n end", False),
        ("for i\n <> k = argmin(j, a[i,j], j) {id=k, if=i<1}\n ix[i] = k {dep=k}\n end", False),
        ("for i\n <> k = argmin(j, a[i,j], j) {id=k}\n end\n last = k {dep=k, inames=}", False),
        ("for i\n <> t[i] = argmin(j, a[i,j], j) {id=t}\n ix[i] = t[i-1] if i > 0 else 0 {dep=t}\n end", False),
    ],
)
def test_only_independent_loops_are_spread(text, spread):
    kernel = to_step_form(argred.make_kernel("{[i,j]: 0<=i<9 and 0<=j<m}", text, [lp.GlobalArg("a", shape="9,m"), ...]))
    assert any("i" in nest.row_inames for nest in find_nests(kernel.default_entrypoint)) == spread


@both
def test_loop_that_carries_a_dependency_stays_sequential(queue, device):
    knl = typed(
        "{[b,t,j]: 0<=b<n and 0<=t<20 and 0<=j<m}",
        """
        for b
            <> state = b % 7  {id=start}
            for t
                state = argmax(j, a[state, j], j)  {id=move, dep=start}
                path[b, t] = state  {dep=move}
            end
        end
        """,
        [lp.GlobalArg("a", shape="m,m"), ...],
    )
    knl = argred.parallelize(knl, device)
    assert GroupInameTag in tags(knl)
    a, state = np.random.default_rng(0).integers(0, 30, (50, 50)).astype(np.float32), np.arange(70) % 7
    for column in run(knl, queue, a=a, n=70)["path"].T:
        state = a.argmax(1)[state]
        assert_same(column, state)


@both
def test_results_pass_from_one_nest_to_the_next(queue, device):
    knl = typed(
        "{[i,j,k]: 0<=i,k<n and 0<=j<m}",
        """
        <> low[i], <> at[i] = argmin(j, a[i,j], j)
        row = argmax(k, low[k], k)
        column = at[row]
        """,
        [lp.GlobalArg("row", shape=(), is_input=False), ...],
    )
    a = np.random.default_rng(0).integers(0, 900, (300, 70)).astype(np.float32)
    out = run(argred.parallelize(knl, device, {"n": 300, "m": 70}), queue, a=a)
    assert (out["row"], out["column"]) == (a.min(1).argmax(), a[a.min(1).argmax()].argmin())


@both
def test_users_tags_are_kept(queue, device):
    knl = typed(ROWS, "v[i], ix[i] = argmin(j, a[i,j], j)")
    knl = argred.parallelize(lp.split_iname(knl, "i", 4, outer_tag="g.0", inner_tag="unr"), device)
    inames = knl.default_entrypoint.inames
    assert (inames["i_outer"].tags, inames["i_inner"].tags) == ({GroupInameTag(0)}, {UnrollTag()})
    a = tricky(np.float32, (10, 50))
    out = run(knl, queue, a=a)
    assert_same((out["v"], out["ix"]), oracle(a))


def test_each_entrypoint_gets_its_schedule(queue):
    units = [lp.make_kernel(ROWS, f"v[i], ix[i] = {f}(j, a[i,j], j)", name=f"row_{f}") for f in ("argmin", "argmax")]
    knl = argred.parallelize(
        lp.merge([lp.add_dtypes(unit, {"a": np.float32}) for unit in units]), CPU, {"n": 999, "m": 999}
    )
    a = tricky(np.float32, (10, 50))
    for function in ("argmin", "argmax"):
        out = run(knl, queue, f"row_{function}", a=a)
        assert_same((out["v"], out["ix"]), oracle(a, function))


def test_kernel_without_an_arg_reduction_is_unchanged():
    knl = typed(ROWS, "out[i] = sum(j, a[i,j])")
    assert argred.parallelize(knl, GPU) == knl


@pytest.mark.parametrize(
    ("options", "arguments", "message"),
    [
        ({}, ("cpu",), "takes a pyopencl.Device"),
        ({}, (CPU, {"N": 4}), "'N', which is no scalar argument. These are: m, n"),
        ({}, (CPU, {"n": 4.5}), "whole number"),
        ({"target": lp.CTarget()}, (CPU,), "no parallel loops"),
    ],
)
def test_bad_argument(options, arguments, message):
    with pytest.raises(argred.ArgredError, match=message):
        argred.parallelize(typed(ROWS, "ix[i] = argmin(j, a[i,j], j)", **options), *arguments)


def test_bounds_are_checked_before_the_subscripts_stop_being_affine():
    knl = typed("{[j]: 0<=j<m}", "ix = argmin(j, a[j+1], j)", [lp.GlobalArg("a", shape="m"), ...])
    with pytest.raises(lp.LoopyError, match="out-of-bounds"):
        argred.parallelize(knl, GPU)


@pytest.mark.parametrize(
    ("device", "sizes"),
    [(CPU, None), (GPU, None), (GPU, {"n": 4096, "m": 4096, "d": 64})],
    ids=["cpu", "gpu", "large_on_a_gpu"],
)
def test_users_own_distance_gets_the_tiling(queue, device, sizes):
    knl = argred.make_kernel(
        "{[i,j,k]: 0<=i<n and 0<=j<m and 0<=k<d}",
        "v[i], ix[i] = argmax(j, where(keep[j], sum(k, w[k]*abs(x[i,k] - c[k,j]))), j)",
        [lp.GlobalArg("x,c,w", np.float32, shape=lp.auto), lp.GlobalArg("keep", bool, shape=lp.auto), ...],
    )
    knl = argred.parallelize(knl, device, sizes)
    assert "c_blocks" in knl.default_entrypoint.temporary_variables
    rng = np.random.default_rng(0)
    for n, m, d in [(37, 70, 5), (1, 3000, 19), (3, 0, 2)]:
        x, c, w = (rng.integers(0, 3, shape).astype(np.float32) for shape in [(n, d), (d, m), d])
        keep = rng.random(m) < 0.5
        out = run(knl, queue, x=x, c=c, w=w, keep=keep)
        assert_same((out["v"], out["ix"]), oracle((w * abs(x[:, None] - c.T)).sum(-1), "argmax", mask=keep))


@pytest.mark.parametrize(
    ("device", "sizes", "has_blocks"),
    [
        (CPU, {"m": 4096, "d": 128}, True),
        (CPU, {"n": 100, "m": 4096, "d": 128}, False),
        (CPU, {"n": 4096, "m": 4096, "d": 128}, False),
        (GPU, {"n": 4096, "m": 4096, "d": 128}, True),
        (GPU, {"n": 4096}, True),
        (GPU, {"n": 100, "m": 4096, "d": 128}, False),
        (GPU, {"n": 4096, "m": 100, "d": 128}, False),
        (GPU, {"n": 4096, "m": 4096, "d": 3}, False),
    ],
)
def test_distance_with_a_hint_for_its_rows_gets_blocks_only_if_large_on_a_gpu(device, sizes, has_blocks):
    text = "ix[i] = argmin(j, sum(k, abs(a[i,k] - c[j,k])), j)"
    knl = lp.add_dtypes(typed("{[i,j,k]: 0<=i<n and 0<=j<m and 0<=k<d}", text), {"c": np.float32})
    description = argred.describe_schedule(knl, device, sizes)
    assert ("tiles of rows by candidates" in str(description)) == has_blocks
    assert all(nest.spread and nest.vectorized for nest in description.nests)


def test_vector_beside_a_matrix_does_not_turn_the_lanes_across_its_rows():
    t_unit = argred.make_kernel("{[j,k]: 0<=j,k<1024}", "ix[j] = argmin(k, a[k] + b[k,j], k)")
    report = argred.analyze(argred.parallelize(lp.add_dtypes(t_unit, {"a,b": np.float32}), GPU), {}, full=True)
    loads = [access for access in report.accesses if access.array == "b" and access.ideal is not None]
    assert loads
    assert [access.count for access in loads] == [access.ideal for access in loads]
