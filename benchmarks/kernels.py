"""Users' kernels through parallelize, beside Numba on a CPU and PyTorch on a GPU. Checks that the results agree."""

import importlib.util
import multiprocessing
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field
from functools import cache, partial

from harness import Bench, options_parser, report
from workloads import WORKLOADS

SLOW = 0.1  # A call that takes more seconds than this is timed once.


@dataclass
class Built:
    t_unit: object
    seconds: float  # from the text to the first result


@dataclass
class Measured:
    ours: float | None = None
    peers: dict = field(default_factory=dict)
    compiling: float | None = None
    faults: list = field(default_factory=list)


@cache
def open_bench(gpu):
    return Bench(gpu, with_peers=False)


def peer_module(options):
    return importlib.import_module("torch_peers" if options.gpu else "numba_peers")


def describe(options):
    if options.gpu and not options.no_peers and peer_module(options).DEVICE != "cuda":
        raise SystemExit("PyTorch sees no GPU. Install a build for CUDA, or pass --no-peers.")
    return open_bench(options.gpu).describe() + ("no peers" if options.no_peers else peer_module(options).VERSION)


def seconds(library, call):
    start = time.perf_counter()
    library.wait(call())
    return time.perf_counter() - start


def fetched(workload, library, call):
    result = call()
    return {name: library.download(result[name]) for name in workload.compared}


def our_call(bench, workload, sizes, t_unit=None):
    """The scheduled unit, the seconds that it took to make, and a call that returns its arrays by name."""
    inputs, outputs = workload.data(sizes)
    arrays = {name: bench.kernels.upload(a) for name, a in (inputs | outputs).items()}
    start = time.perf_counter()
    if t_unit is None:
        t_unit = bench.parallelized(workload.kernel(inputs), sizes)
    launch = partial(bench.launcher(t_unit), **arrays, **sizes)

    def call():
        launch()
        return arrays

    return t_unit, time.perf_counter() - start, call


def prepare_ours(name, options):
    bench, workload = open_bench(options.gpu), WORKLOADS[name]
    t_unit, making, call = our_call(bench, workload, workload.scaled(options.scale))
    return Built(t_unit, making + seconds(bench.kernels, call))


def prepare_peers(name, options):
    workload = WORKLOADS[name]
    for _, library, call in peer_module(options).contenders(workload, workload.scaled(options.scale)):
        library.wait(call())


def measure(name, options, built):
    bench, workload, measured = open_bench(options.gpu), WORKLOADS[name], Measured()
    sizes = workload.scaled(options.scale)
    _, making, call = our_call(bench, workload, sizes, built and built.t_unit)
    start = time.perf_counter()
    # A kernel that updates its input can be right in the first call alone, or in the later ones alone.
    ours = [fetched(workload, bench.kernels, call)]
    cold, once = making + time.perf_counter() - start, {"argred": seconds(bench.kernels, call)}
    measured.compiling = max((built.seconds if built else cold) - once["argred"], 0)
    contenders, theirs = [("argred", bench.kernels, call)], {}

    for peer, library, peer_call in [] if options.no_peers else peer_module(options).contenders(workload, sizes):
        try:
            theirs[peer] = fetched(workload, library, peer_call)
            once[peer] = seconds(library, peer_call)
            contenders.append((peer, library, peer_call))
        except Exception as error:
            measured.faults.append(f"the peer {peer} failed: {error!r}")

    quick = [contender for contender in contenders if once[contender[0]] < SLOW]
    times = {key: bench.scale * value for key, value in once.items()}
    times |= bench.compare(quick, 0.01 if options.gpu else 0.08, fetch=False)[0]
    measured.ours, measured.peers = times.pop("argred"), times

    if theirs:
        inputs, _ = workload.data(sizes)
        ours.append(fetched(workload, bench.kernels, call))
        for peer, result in theirs.items():
            if wrong := {key for own in ours for key in workload.differences(inputs, own, result)}:
                measured.faults.append(f"argred and {peer} disagree in {', '.join(sorted(wrong))}")
    return measured


def processes(count):
    return ProcessPoolExecutor(count, multiprocessing.get_context("spawn"))  # drivers do not survive a fork


def prepare(names, options):
    """Fill the disk caches, and return the units. What fails here is reported when it fails again in the timing."""
    with processes(options.prepare) as pool:
        for name in [] if options.no_peers else names:
            pool.submit(prepare_peers, name, options)
        units = {name: pool.submit(prepare_ours, name, options) for name in names}
    return {name: future.result() for name, future in units.items() if not future.exception()}


def row(workload, options, measured):
    form = min(measured.peers, key=measured.peers.get, default=None)
    peer = measured.peers.get(form)
    target = workload.gpu_target if options.gpu else workload.cpu_target
    sizes = " x ".join(map(str, workload.scaled(options.scale).values()))
    check = "FAILED" if measured.faults else "agree" if form else "none"
    return [
        workload.name,
        sizes,
        measured.ours,
        peer,
        peer and measured.ours / peer,
        target,
        measured.compiling,
        check,
        form,
    ]


def parse_options():
    parser = options_parser(__doc__)
    parser.add_argument("names", nargs="*", help=f"names or their beginnings, of: {', '.join(WORKLOADS)}")
    parser.add_argument("--prepare", type=int, default=0, metavar="N", help="first compile everything in N processes")
    parser.add_argument("--no-peers", action="store_true", help="time argred alone, and check nothing")
    parser.add_argument("--scale", type=float, default=1, help="a factor for each size, such as 0.05 for a quick run")
    options = parser.parse_args()
    for given in options.names:
        if not any(name.startswith(given) for name in WORKLOADS):
            parser.error(f"no workload is called {given!r}. These are: {', '.join(WORKLOADS)}")
    if options.prepare < 0 or not options.scale > 0:
        parser.error("--prepare and --scale take positive numbers")
    package = "torch" if options.gpu else "numba"
    if not options.no_peers and not importlib.util.find_spec(package):
        print(f"The peers need {package}. Without it, argred is timed alone and nothing is checked.")
        options.no_peers = True
    return options


def main():
    options = parse_options()
    names = [name for name in WORKLOADS if name.startswith(tuple(options.names or [""]))]
    unit, kind = ("µs", "cuda" if options.gpu == "cuda" else "gpu") if options.gpu else ("ms", "cpu")
    # The timing has a process of its own, so that a crash or a spoilt GPU context costs only one workload.
    timer, rows, faults = processes(1), [], []
    description = timer.submit(describe, options)
    units = prepare(names, options) if options.prepare else {}
    print(description.result(), flush=True)
    for name in names:
        try:
            measured = timer.submit(measure, name, options, units.get(name)).result()
        except Exception as error:
            print(error.__cause__ or error, file=sys.stderr)  # the cause is the other process's traceback
            measured = Measured(faults=[repr(error)])
            timer.shutdown()
            timer = processes(1)
        times = {"argred": measured.ours, **measured.peers} if measured.ours else {}
        print(f"{name}:", "; ".join([*(f"{k} {t:.4g} {unit}" for k, t in times.items()), *measured.faults]), flush=True)
        rows.append(row(WORKLOADS[name], options, measured))
        faults += [f"{name}: {fault}" for fault in measured.faults]
    timer.shutdown()

    header = [
        "Kernel",
        "Sizes",
        f"argred ({unit})",
        f"Peer ({unit})",
        "Ratio",
        "Target",
        "Compile (s)",
        "Check",
        "Best peer",
    ]
    print()
    report(header, rows, options.out and options.out / f"kernels-{kind}.csv")
    sys.exit("\n".join(faults) or None)


if __name__ == "__main__":
    main()
