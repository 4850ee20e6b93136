"""Compare what analyze predicts with the counters of NVIDIA's profiler. It needs ncu, CuPy and a GPU.

Each kernel is emitted as CUDA. The prediction is the sum over all groups, with lines of one sector.
"""

import csv
import subprocess
import sys
from pathlib import Path

import loopy as lp
import numpy as np
import pymbolic
from harness import installed, options_parser, report
from loopy.schedule import CallKernel, get_insn_ids_for_block_at
from loopy.schedule.tools import get_subkernel_arg_info

import argred
from argred.schedules import schedule_typed
from argred.schedules.table import Machine

METRICS = [
    "l1tex__t_sectors_pipe_lsu_mem_global_op_ld.sum",
    "l1tex__t_sectors_pipe_lsu_mem_global_op_st.sum",
    "l1tex__data_bank_conflicts_pipe_lsu_mem_shared_op_ld.sum",
]
ROWS, LOCAL = "{[i,j]: 0<=i<n and 0<=j<m}", lp.AddressSpace.LOCAL


def make(domain, text, *args, dtype=np.float32, **options):
    return lp.add_dtypes(
        argred.make_kernel(domain, text, [*args, ...], target=lp.CudaTarget(), **options), {"a": dtype}
    )


def by_rows(knl):
    return lp.split_iname(knl, "i", 128, outer_tag="g.0", inner_tag="l.0")


def tuned(knl, **sizes):
    return schedule_typed(knl, "loopy_kernel", Machine.typical_gpu("H200"), sizes)[0], sizes


def transpose(columns, dtype=np.float32):
    source, target = "a[32*bi + y, 32*bj + x]", "out[32*bj + y, 32*bi + x]"
    text = f"tile[y, x] = {source}\n {target} = tile[x, y]" if columns else f"out[32*bj + x, 32*bi + y] = {source}"
    tiles = [lp.TemporaryVariable("tile", dtype, (32, columns), LOCAL)] if columns else []
    knl = make("{[bi, bj, y, x]: 0 <= bi, bj < 2 and 0 <= x, y < 32}", text, *tiles, dtype=dtype)
    return lp.tag_inames(knl, {"bj": "g.0", "bi": "g.1", "x": "l.0", "y": "l.1"}), {}


def cases():
    line, step = "{[i]: 0<=i<n}", {"outline": False}
    yield "Plain transpose", *transpose(0)
    yield "Transpose through a tile", *transpose(32)
    yield "Transpose through a padded tile", *transpose(33)
    yield "The same in float64", *transpose(33, np.float64)
    yield "Shifted copy with a partial group", by_rows(make(line, "out[i] = a[i + 3]")), {"n": 1000}
    yield (
        "Bytes with a stride, under a guard",
        by_rows(make(line, "out[i] = a[5*i] {if=i % 3 == 0}", dtype=np.int8)),
        {"n": 999},
    )
    pick = "v[i], ix[i] = argmin(j, a[i,j], j)"
    yield "argmin in a callee, a thread for each row", by_rows(make(ROWS, pick)), {"n": 300, "m": 77}
    grouped = argred.split_reduction_outward(
        lp.split_iname(make(ROWS, pick, **step), "j", 128, inner_tag="l.0"), "j_inner"
    )
    yield "argmin, a work-group for each row", lp.tag_inames(grouped, {"i": "g.0"}), {"n": 5, "m": 1001}
    rolled = lp.tag_inames(grouped, {"i": "g.0", "j_outer": "unr_hint.1"})
    yield "The same without unrolling", rolled, {"n": 5, "m": 1001}
    yield "Tuned argmin, flat, two stages", *tuned(make(line, "ix = argmin(i, a[i], i)", **step), n=2**18 + 77)
    yield "Tuned argmin of rows", *tuned(make(ROWS, pick, **step), n=40, m=3000)
    yield "Tuned argmin of rows of 16", *tuned(make(ROWS, pick, **step), n=5000, m=16)
    yield "Tuned argmin along axis 0", *tuned(make(ROWS, pick.replace("i,j", "j,i"), **step), n=100, m=1500)
    fused = make(ROWS, "ix[i] = nanargmax(j, abs(a[i,j] - a[0,j]), j)", dtype=np.float64, **step)
    yield "Tuned fused nanargmax, float64", *tuned(fused, n=9, m=2000)
    gather = make(line, "out[i] = a[place[i]]", lp.GlobalArg("place", np.int32, "n"), lp.GlobalArg("a", shape="n"))
    yield "Gather", by_rows(gather), {"n": 1024}


def stages(t_unit, sizes):
    """The name, the arguments and the grid of each device kernel."""
    kernel = t_unit.default_entrypoint
    for position, call in enumerate(kernel.linearization):
        if isinstance(call, CallKernel):
            ids = get_insn_ids_for_block_at(kernel.linearization, position)
            grid = kernel.get_grid_sizes_for_insn_ids_as_exprs(ids, t_unit.callables_table)
            groups, items = (tuple(int(pymbolic.evaluate(size, sizes)) for size in axes) or (1,) for axes in grid)
            yield call.kernel_name, get_subkernel_arg_info(kernel, call.kernel_name).passed_names, groups, items


def linearized_cases():
    return [(name, lp.linearize(lp.preprocess_kernel(knl)), sizes) for name, knl, sizes in cases()]


def launch_all():
    cupy, rng = installed("cupy"), np.random.default_rng(0)
    for _, t_unit, sizes in linearized_cases():
        module, values = cupy.RawModule(code=lp.generate_code_v2(t_unit).device_code()), {}
        for name, arguments, groups, items in stages(t_unit, sizes):
            for variable in map(t_unit.default_entrypoint.get_var_descriptor, set(arguments) - set(values)):
                dtype = variable.dtype.numpy_dtype
                if isinstance(variable, lp.ValueArg):
                    values[variable.name] = dtype.type(sizes[variable.name])
                else:
                    shape = [int(pymbolic.evaluate(length, sizes)) for length in variable.shape]
                    values[variable.name] = cupy.asarray(rng.integers(0, 1024, shape or 1).astype(dtype))
            module.get_function(name)(groups, items, tuple(values[argument] for argument in arguments))
    cupy.cuda.Device().synchronize()


def measured():
    """The counters of each launch."""
    command = ["ncu", "--clock-control", "none", "--csv", "--page", "raw", "--metrics", ",".join(METRICS)]
    process = subprocess.run([*command, sys.executable, Path(__file__), "--launch"], capture_output=True, text=True)
    if process.returncode:
        raise SystemExit(process.stdout + process.stderr)
    rows = csv.DictReader(line for line in process.stdout.splitlines() if line.startswith('"'))
    return [[int(row[metric].replace(",", "")) for metric in METRICS] for row in rows if row["ID"]]


def predicted(t_unit, sizes):
    groups = np.max([(*grid, 1, 1)[:3] for _, _, grid, _ in stages(t_unit, sizes)], axis=0)
    sectors = argred.Hardware.preset("nvidia-sectors")
    accesses = [
        a
        for g in np.ndindex(*groups)
        for a in argred.analyze(t_unit, sizes, hardware=sectors, group=g, full=True).accesses
    ]
    kinds = [("global", "load"), ("global", "store"), ("local", "load")]
    return [sum(a.count for a in accesses if (a.space, a.kind) == kind) for kind in kinds]


def main():
    parser = options_parser(__doc__)
    parser.add_argument("--launch", action="store_true", help="only launch the kernels, as ncu has it done")
    options = parser.parse_args()
    if options.launch:
        return launch_all()
    launches, rows = iter(measured()), []
    for name, t_unit, sizes in linearized_cases():
        counters = np.sum([next(launches) for _ in stages(t_unit, sizes)], axis=0).tolist()
        rows.append(
            [name, *(f"{count:,}" for pair in zip(predicted(t_unit, sizes), counters, strict=True) for count in pair)]
        )
    header = ["Kernel", "Sectors loaded", "ncu", "Sectors stored", "ncu", "Conflicts of local loads", "ncu"]
    return report(header, rows, options.out and options.out / "counters.csv")


if __name__ == "__main__":
    main()
