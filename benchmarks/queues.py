"""What several queues gain on small reductions, and what a pipeline gains over the serial loop."""

import statistics
import time

import loopy as lp
import numpy as np
import pyopencl as cl
import pyopencl.array
from harness import Bench, median_seconds, options_parser, random_array, report

import argred

CALLS, BATCHES = 64, 60


def several_queues(bench):
    """Each call is too small to fill the device. What counts is whether it takes longer than its launch."""
    queues = [cl.CommandQueue(bench.queue.context) for _ in range(8)]
    centers = argred.preshuffle(cl.array.to_device(bench.queue, random_array((4096, 128), np.float32)))
    for name, shape, call, oracle in [
        ("argmin of 2^12", (2**12,), argred.argmin, np.argmin),
        ("argmin of 2^17", (2**17,), argred.argmin, np.argmin),
        ("argmin of 1024 x 2^12", (1024, 2**12), lambda a, **k: argred.argmin(a, 1, **k), lambda a: a.argmin(1)),
        (
            "Sort of 2 x 2048 by topk",
            (2, 2048),
            lambda a, **k: argred.topk(a, 2048, **k)[1],
            lambda a: np.argsort(-a, kind="stable"),
        ),
        ("nearest, 128 x 4096 x 128", (128, 128), lambda a, **k: argred.nearest(a, centers, **k), None),
    ]:
        host = random_array(shape, np.float32)
        a = cl.array.to_device(bench.queue, host, allocator=bench.pool)
        if oracle is None:
            every = centers.unshuffle().get().astype(float)
            expected = ((every**2).sum(1) - 2 * host @ every.T).argmin(1)
        expected = oracle(host) if oracle else expected

        def run(count, ahead, call=call, a=a, expected=expected, name=name):
            """Microseconds for each call. With *ahead*, the queues wait until all are enqueued, and the clock too."""
            gate, start = cl.UserEvent(bench.queue.context), time.perf_counter()
            results = [call(a, queue=queues[k % count], wait_for=[gate] * (ahead and k < count)) for k in range(CALLS)]
            for queue in queues[:count]:
                queue.flush()
            start = time.perf_counter() if ahead else start
            gate.set_status(cl.command_execution_status.COMPLETE)
            for queue in queues[:count]:
                queue.finish()
            elapsed = time.perf_counter() - start
            if not all(np.array_equal(result.get(), expected) for result in results[-8:]):
                raise SystemExit(f"{name}: wrong result on {count} queues")
            return 1e6 * elapsed / CALLS

        for ahead in (False, True):
            times = [statistics.median(run(count, ahead) for _ in range(21)) for count in (1, 2, 4, 8)]
            yield [name + ", enqueued ahead" * ahead, *times, times[0] / min(times[1:])]


def classifier(bench, rows, features, classes):
    """Scores and argmax in one kernel. The weights are computed in it, so that a batch is all that is uploaded."""
    knl = argred.make_kernel(
        ["{[i]: 0<=i<n}", f"{{[c]: 0<=c<{classes}}}", f"{{[k]: 0<=k<{features}}}"],
        "best[i], label[i] = argmax(c, sum(k, x[i, k] * ((c*k + c) % 251 - 125)), c)",
    )
    return argred.parallelize(lp.add_dtypes(knl, {"x": np.float32}), bench.device, sizes={"n": rows})


def pipeline(bench):
    rows, features, classes = (2**15, 32, 2**16) if bench.gpu else (2**11, 32, 2**11)
    knl, queue, x = classifier(bench, rows, features, classes), bench.queue, random_array((rows, features), np.float32)
    executor, on_device = knl.executor(queue.context), cl.array.to_device(queue, x)
    device = median_seconds(lambda: (executor(queue, x=on_device, allocator=bench.pool), queue.finish()))

    def post_process(values, rounds):
        """Work that frees the interpreter lock, as most of NumPy does."""
        for _ in range(rounds):
            order = np.argsort(values["best"], kind="stable")
        return {"label": values["label"][order]}

    def on_the_device():
        _, (best, label) = executor(queue, x=cl.array.to_device(queue, x, allocator=bench.pool), allocator=bench.pool)
        return {"best": best.get(), "label": label.get()}

    values = on_the_device()
    rounds = max(round(device / median_seconds(lambda: post_process(values, 1))), 1)
    expected = post_process(values, 1)["label"]

    def per_batch(results):
        """From the first result to the last, which leaves out the set-up."""
        stamps = [time.perf_counter() for result in results if np.array_equal(result["label"], expected)]
        if len(stamps) != BATCHES:
            raise SystemExit("the pipeline gave a wrong result")
        return 1e3 * (stamps[-1] - stamps[0]) / (BATCHES - 1)

    runs = [
        (
            per_batch(post_process(values, rounds) for _ in range(BATCHES)),
            per_batch(post_process(on_the_device(), rounds) for _ in range(BATCHES)),
            per_batch(argred.pipeline([knl, lambda v: post_process(v, rounds)], [{"x": x}] * BATCHES, queue=queue)),
        )
        for _ in range(3)
    ]
    host, serial, piped = map(statistics.median, zip(*runs, strict=True))
    return [
        f"{x.nbytes / 2**20:g} MiB",
        1e3 * device,
        host,
        serial,
        piped,
        piped / max(1e3 * device, host),
        serial / piped,
    ]


def main():
    options = options_parser(__doc__).parse_args()
    bench = Bench(options.gpu)
    print(bench.describe())
    header = ["Work (µs a call)", "1 queue", "2", "4", "8", "Gain"]
    report(header, list(several_queues(bench)), options.out and options.out / f"queues-{bench.kind}.csv")
    header = ["Batch", "Device stage (ms)", "Host stage", "Serial loop", "Pipeline", "Over the slower stage", "Gain"]
    report(header, [pipeline(bench)], options.out and options.out / f"pipeline-{bench.kind}.csv")


if __name__ == "__main__":
    main()
