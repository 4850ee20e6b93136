"""Results that are carried along with the winner. Unless a test declares types, they arrive with the call."""

import re

import loopy as lp
import numpy as np
import pytest
from support import CPU, GPU, PLAIN, SCHEDULES, TUNED, UNTUNED, Form, assert_same, in_work_group, nothing, ranked, run

import argred

ROWS = "{[i,j]: 0<=i<n and 0<=j<m}"
C = {"target": lp.ExecutableCTarget()}
IN_C = [Form("outlined", **C), Form("step", outline=False, **C)]

rng = np.random.default_rng(0)
A = rng.integers(0, 3, (7, 75)).astype(np.float32)  # each row's minimum occurs many times
A[1, 40:50], A[2] = np.nan, np.nan
W = rng.permutation(A.size).reshape(A.shape) + 0.5
W[3] = -0.0
KEEP = (rng.random(A.shape) < 0.7).astype(np.int32)
KEEP[4] = 0
LABEL = rng.integers(-1, 2, A.shape[1]).astype(np.int16)
ROW, COLUMN = np.indices(A.shape)


def check(out, keys, indices, payloads, function="argmin", ties="first", mask=True):
    """Compare with a plain loop over each row, in which the column decides what the *indices* leave open."""
    mask = np.broadcast_to(mask, keys.shape)
    indices, payloads = ({n: np.broadcast_to(x, keys.shape) for n, x in d.items()} for d in (indices, payloads))
    winners = []
    for i, row in enumerate(keys):
        candidates = ((row[j], (*(x[i, j] for x in indices.values()), j)) for j in np.flatnonzero(mask[i]))
        winners += [order[0][1][-1] if (order := ranked(candidates, function, ties)) else None]
    fields = [("v", keys, nothing(keys.dtype, function))] if "v" in out else []
    fields += [(name, x, -1) for name, x in indices.items()] + [(name, x, 0) for name, x in payloads.items()]
    for name, x, empty in fields:
        assert_same(out[name], np.array([empty if j is None else x[i, j] for i, j in enumerate(winners)], x.dtype))
    assert all(out[name].dtype == x.dtype for name, x in payloads.items())


@pytest.mark.either_schedule
@pytest.mark.parametrize("form", SCHEDULES, ids=repr)
def test_payloads_follow_the_winner(form, queue):
    text = "v[i], ix[i], u[i], t[i] = reduce(argmin, j, where(keep[i,j], a[i,j]), j, w[i,j], label[j])"
    knl = form(ROWS, text)
    for m in [75, 0]:
        a, keep, w, label = (x[..., :m].copy() for x in (A, KEEP, W, LABEL))
        out = run(knl, queue, a=a, keep=keep, w=w, label=label, n=7, m=m)
        check(out, a, {"ix": COLUMN[:, :m]}, {"u": w, "t": label}, mask=keep)


@pytest.mark.either_schedule
@pytest.mark.parametrize("form", SCHEDULES, ids=repr)
def test_iname_decides_where_the_indices_are_equal(form, queue):
    knl = form(ROWS, "v[i], ix[i], u[i] = reduce(nanargmax, j, a[i,j], label[j], w[i,j])", ties="last")
    check(run(knl, queue, a=A, w=W, label=LABEL), A, {"ix": LABEL}, {"u": W}, "nanargmax", "last")


@pytest.mark.parametrize("ties", ["first", "last"])
@pytest.mark.parametrize("form", IN_C, ids=repr)
def test_type_at_the_call_tells_an_index_from_a_payload(form, ties, queue):
    knl = form(ROWS, "v[i], u[i] = nanargmin(j, a[i,j], label[j])", ties=ties)
    check(run(knl, queue, a=A, label=LABEL), A, {"u": LABEL}, {}, "nanargmin", ties)
    check(run(knl, queue, a=A, label=W[0]), A, {}, {"u": W[0]}, "nanargmin", ties)


@pytest.mark.parametrize("form", UNTUNED, ids=repr)
def test_payload_whose_type_only_inference_finds(form, queue):
    text = "v[i], ix[i], u[i], t[i] = reduce(nanargmin, j, a[i,j], j % 2, sum(k, abs(w[i,j])), j)"
    knl = form([ROWS, "{[k]: 0<=k<2}"], text)
    payloads = {"u": 2 * abs(W), "t": np.int32(COLUMN)}
    check(run(knl, queue, a=A, w=W), A, {"ix": COLUMN % 2}, payloads, "nanargmin")


@pytest.mark.parametrize("form", PLAIN, ids=repr)
def test_every_kind_of_number_is_carried(form, queue):
    payloads = {"b": KEEP > 0, "h": np.float16(W), "z": np.complex64(W + 1j * COLUMN), "c": np.uint8(COLUMN)}
    operands = "keep[i,j] > 0, half_in[i,j], z_in[i,j], c_in[i,j]"
    knl = form(ROWS, f"v[i], b[i], h[i], z[i], c[i] = reduce(nanargmin, j, where(j != 9, a[i,j]), {operands})")
    args = {"keep": KEEP, "half_in": payloads["h"], "z_in": payloads["z"], "c_in": payloads["c"]}
    check(run(knl, queue, a=A, **args), A, {}, payloads, "nanargmin", mask=COLUMN != 9)


@pytest.mark.parametrize("form", IN_C, ids=repr)
def test_payload_inside_an_expression(form, queue):
    knl = form(ROWS, "u[i] = 2*argmin(j, a[i,j], w[i,j])\n t[i] = argmin(j, a[i,j], 0.5*w[i,j])")
    check(run(knl, queue, a=A, w=W), A, {}, {"u": 2 * W, "t": W / 2})


@pytest.mark.either_schedule
@pytest.mark.parametrize("form", [*IN_C, *TUNED], ids=repr)
def test_masked_payload_is_not_read(form, queue):
    knl = form(
        "{[j]: 0<=j<m}",
        "v[0], u[0] = argmax(j, where(at[j] < 9, a[j]), table[at[j]])",
        [lp.GlobalArg("table", shape=9), ...],
    )
    at = np.where(KEEP[0], COLUMN[0] % 9, 2**44)  # a read there would end the process
    out = run(knl, queue, a=A[0], at=at, table=W[0, :9])
    check(out, A[:1], {}, {"u": W[0, COLUMN[0] % 9]}, "argmax", mask=KEEP[0])


BEFORE_THE_REWRITE = {
    "split": lambda k: lp.split_iname(k, "j", 4),
    "split twice": lambda k: lp.split_iname(lp.split_iname(k, "j", 4), "j_outer", 3),
    "outward": lambda k: lp.split_reduction_outward(lp.split_iname(k, "j", 4), "j_inner"),
    "inward": lambda k: lp.split_reduction_inward(lp.split_iname(k, "j", 4), "j_inner"),
}


@pytest.mark.parametrize("transform", BEFORE_THE_REWRITE)
@pytest.mark.parametrize("outline", [True, False], ids=["outlined", "step"])
def test_split_before_the_rewrite_keeps_the_winner(outline, transform, queue):
    knl = BEFORE_THE_REWRITE[transform](lp.make_kernel(ROWS, "v[i], u[i] = argmin(j, a[i,j], w[i,j])", **C))
    knl = argred.rewrite(knl, outline=outline)
    check(run(knl, queue, a=A, w=W), A, {}, {"u": W})
    check(run(knl, queue, a=A, w=np.int32(W)), A, {"u": np.int32(W)}, {})


OVER_TWO = [
    *IN_C,
    Form("inward", lambda k: argred.split_reduction_inward(k, "j"), outline=False, **C),
    Form("outward", lambda k: argred.split_reduction_outward(k, "j"), outline=False, **C),
    TUNED[0],
]


@pytest.mark.parametrize("form", OVER_TWO, ids=repr)
def test_inames_decide_in_the_order_in_which_they_are_listed(form, queue):
    a = np.ones_like(A)
    a[5, 20] = a[6, 20] = a[0, 30] = 0
    out = run(form(ROWS, "v, u = reduce(argmin, (j,i), a[i,j], w[i,j])"), queue, a=a, w=W)
    assert (out["v"], out["u"]) == (0, W[5, 20])


@pytest.mark.parametrize("tag", [None, "l.0"])
def test_scan(tag, queue):
    text = "v[i], u[i] = argmin(j, a[j], w[j])"
    knl = argred.make_kernel("{[i,j]: 0<=i<16 and 0<=j<=i}", text, silenced_warnings="unused_inames")
    knl = lp.add_and_infer_dtypes(lp.tag_inames(knl, {"i": tag}), {"a": A.dtype, "w": W.dtype})
    knl = lp.realize_reduction(knl, force_scan=True)
    a = np.float32([2, 2, 3, 1, 2, 1, 1, 3, 1, 0, 0, 1, 0, 2, 0, 0])
    check(run(knl, queue, a=a, w=W[0, :16]), np.tile(a, (16, 1)), {}, {"u": W[0, :16]}, mask=np.tri(16))


@pytest.mark.parametrize("form", IN_C, ids=repr)
def test_inlined(form, queue):
    knl = form(ROWS, "v[i], ix[i], u[i] = reduce(argmin, j, a[i,j], label[j], abs(w[i,j]))")
    knl = argred.inline_callees(lp.add_dtypes(knl, {"a": A.dtype, "label": LABEL.dtype, "w": W.dtype}))
    assert "argred_argmin" not in lp.generate_code_v2(knl).device_code()
    check(run(knl, queue, a=A, w=W, label=LABEL), A, {"ix": LABEL}, {"u": abs(W)})


@pytest.mark.parametrize("form", IN_C, ids=repr)
def test_extracted(form, queue):
    text = """
        for i
            <> label_of[j] = label[j]  {id=copy, dup=j}
            <> v, <> u = argmin(j, a[i,j], label_of[j])  {id=pick}
            out[i] = v + u
        end
        """
    knl = form("{[i,j]: 0<=i<7 and 0<=j<75}", text)
    for label, fields in [(LABEL, ({"u": LABEL}, {})), (W[0], ({}, {"u": W[0]}))]:
        part = argred.extract(lp.add_dtypes(knl, {"a": A.dtype, "label": label.dtype}), end="pick")
        check(run(part, queue, a=A, label=label), A, *fields)


@pytest.mark.parametrize("form", IN_C, ids=repr)
def test_orders(form, queue):
    less = lp.make_function([], "is_less = x < y", [lp.ValueArg("x,y"), lp.GlobalArg("is_less", shape=())], name="less")
    keys = np.nan_to_num(A)
    text = "v[i], u[i] = argmin(j, by(order(a[i,j])), w[i,j])"
    by_key = form(ROWS, text, orders={"order": argred.Order("abs(x - 1)")})
    check(run(by_key, queue, a=keys, w=W), abs(keys - 1), {}, {"u": W})
    by_kernel = argred.register_callable_kernel(form(ROWS, text), "order", less)
    check(run(by_kernel, queue, a=keys, w=W), keys, {}, {"u": W})


@pytest.mark.either_schedule
@pytest.mark.parametrize("device", [CPU, GPU], ids=["cpu", "gpu"])
def test_distance_with_payloads(device, queue):
    text = "v[i], ix[i], u[i] = reduce(argmin, j, sum(k, (x[i,k] - c[j,k])**2) + bias[j], j, bias[j])"
    knl = argred.parallelize(argred.make_kernel([ROWS, "{[k]: 0<=k<3}"], text), device)
    x, c, bias = (np.float32(np.random.default_rng(1).integers(0, 4, shape)) for shape in [(7, 3), (75, 3), 75])
    distances = ((x[:, None] - c) ** 2).sum(-1) + bias
    check(run(knl, queue, x=x, c=c, bias=bias), distances, {"ix": COLUMN}, {"u": bias})


@pytest.mark.parametrize("form", [*PLAIN, TUNED[0]], ids=repr)
def test_iname_as_the_value_and_a_temporary_as_the_payload(form, queue):
    """loopy takes the two operands in this order too. The first column wins, and brings its gap."""
    text = """
        for i
            for j
                <> gap = sum(k, abs(a[i,j] - k))
                <> is_near = gap < 2 and keep[i,j] != 0
                <> score = gap if is_near else far
            end
            <> column, <> first_score = argmin(j, j, score)
            out[i] = first_score + column
        end
        """
    knl = form.rewrite(lp.make_kernel([ROWS, "{[k]: 0<=k<2}"], text))
    knl = lp.add_and_infer_dtypes(knl, {"a,far": np.float32, "keep": np.int32})
    gap = abs(A) + abs(A - 1)
    assert_same(run(knl, queue, a=A, keep=KEEP, far=99)["out"], np.where((gap < 2) & (KEEP != 0), gap, 99)[:, 0])


def test_sum_that_is_stored_and_carried(queue):
    text = """
        <> gap = sum(k, abs(a[i,j] - k))
        gaps[i,j] = gap
        v[i], u[i] = argmin(j, gap, 2*gap)
        """
    out = run(TUNED[0]([ROWS, "{[k]: 0<=k<2}"], text), queue, a=A)
    gap = abs(A) + abs(A - 1)
    check(out, gap, {}, {"u": 2 * gap})
    assert_same(out["gaps"], gap)


@pytest.mark.parametrize(
    ("form", "index"),
    [
        *((form, "label[j]") for form in [*PLAIN, Form("work_group", in_work_group, outline=False)]),
        (PLAIN[1], "label_of(j)"),
    ],
    ids=str,
)
def test_integers_that_arrive_late_leave_no_trace_of_a_payload(form, index):
    text, dtypes = "v[i], ix[i] = argmin(j, a[i,j], label[j])", {"a": np.float32, "label": np.int32}
    late = lp.add_dtypes(form(ROWS, ["label_of(x) := label[x]", text.replace("label[j]", index)]), dtypes)
    early = form.rewrite(lp.add_dtypes(lp.make_kernel(ROWS, text), dtypes))
    assert argred.generate_code(late) == argred.generate_code(early)
    assert "position" not in argred.generate_code(late)


@pytest.mark.parametrize("form", PLAIN, ids=repr)
def test_cuda_source_has_the_payload_in_a_device_function(form):
    knl = form(ROWS, "v[i], u[i] = argmin(j, a[i,j], w[i,j])", target=lp.CudaTarget())
    source = argred.generate_code(lp.add_dtypes(knl, {"a": np.float32, "w": np.float64}))
    assert re.search(r"__device__ .* double \*__restrict__ out_payload", source)


def test_declared_index_cannot_become_the_only_payload():
    knl = argred.make_kernel(ROWS, "u[i] = argmin(j, a[i,j], w[j]) {id=pick}", [lp.GlobalArg("w", np.int32, "m"), ...])
    kernel = knl.default_entrypoint
    args = [arg.copy(dtype=np.float32) if arg.name == "w" else arg for arg in kernel.args]
    with pytest.raises(argred.ArgredError, match=r"^instruction 'pick': .* was an integer, and now has type float32"):
        kernel.copy(args=args)
