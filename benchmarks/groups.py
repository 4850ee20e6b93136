"""argminmax beside argred's own argmin. Groups and windows beside pandas, or on a GPU beside PyTorch and the limit."""

import numpy as np
from harness import Bench, Library, installed, options_parser, random_array, report

import argred


class Cases:
    def __init__(self, bench, only):
        self.bench, self.only, self.rows = bench, only, []
        self.torch = next((peer for peer in bench.peers if peer.name == "PyTorch"), None)
        module = None if bench.gpu else installed("pandas")
        self.pandas = module and Library("pandas", module, module.Series, lambda r: r, np.asarray)

    def wanted(self, name):
        return any(part in name for part in self.only.split("|"))

    def compare(self, ours, library=None, theirs=None):
        contenders = [("ours", self.bench.ours, ours), *[("theirs", library, theirs)] * bool(library)]
        return self.bench.compare(contenders, 0.02)

    def add(self, name, is_right, ours, peer, theirs, target):
        if not is_right:
            raise SystemExit(f"{name}: the results disagree")
        self.rows.append([name, ours, peer, theirs, theirs and ours / theirs, target])

    def extremes(self, name, a, axis):
        if not self.wanted(name):
            return
        ours = self.bench.ours
        x = ours.upload(a)
        times, found = self.compare(lambda: argred.argminmax(x, axis)[0], ours, lambda: argred.argmin(x, axis))
        greatest = map(ours.download, (argred.argminmax(x, axis)[1], argred.argmax(x, axis)))
        is_right = np.array_equal(*found.values()) and np.array_equal(*greatest)
        self.add(name, is_right, times["ours"], "argmin", times["theirs"], 1.2)

    def groups(self, name, a, ids, n_groups):
        """pandas gets a group-by that has already seen its ids, which leaves it one loop."""
        if not self.wanted(name):
            return
        x, y = map(self.bench.ours.upload, (a, ids))
        peer, theirs = self.torch if self.bench.gpu else self.pandas, None
        if peer and self.bench.gpu:
            theirs = two_scatters(peer.module, peer.upload(a), peer.upload(ids), n_groups)
        elif peer:
            theirs = peer.upload(a).groupby(peer.module.Categorical.from_codes(ids, range(n_groups))).idxmin
        times, found = self.compare(lambda: argred.group_argmin(x, y, n_groups), peer, theirs)
        present = [index[(index >= 0) & (index < a.size)] for index in found.values()]
        is_right = np.array_equal(present[0], present[-1])
        self.add(name, is_right, times["ours"], peer and peer.name, times.get("theirs"), 1.0 if self.bench.gpu else 0.5)

    def windows(self, name, a, window):
        """pandas gets float64, in which it computes."""
        if not self.wanted(name):
            return
        bench, x, peer = self.bench, self.bench.ours.upload(a), self.pandas
        table = peer and peer.module.DataFrame(a.astype(float))
        times, found = self.compare(
            lambda: argred.rolling_argmin(x, window, 0), peer, lambda: table.rolling(window).min()
        )
        index = found["ours"]
        starts = np.linspace(0, len(index) - 1, 100, dtype=int)
        is_right = all(np.array_equal(index[k], k + a[k : k + window].argmin(0)) for k in starts)
        if peer:
            is_right &= np.array_equal(np.take_along_axis(a, index, 0).ravel(), found["theirs"][window - 1 :].ravel())
            self.add(name, is_right, times["ours"], peer.name, times["theirs"], 0.5)
        else:
            self.add(name, is_right, times["ours"], "limit", bench.limit([a], index.size), 3.0)


def two_scatters(torch, a, ids, n_groups):
    """The least value of each group, and then the least place that has it."""
    places = torch.arange(len(a), device=a.device)

    def call():
        least = a.new_full((n_groups,), torch.inf).scatter_reduce_(0, ids, a, "amin")
        candidates = torch.where(a == least[ids], places, len(a))
        return ids.new_full((n_groups,), len(a)).scatter_reduce_(0, ids, candidates, "amin")

    return call


def main():
    parser = options_parser(__doc__)
    parser.add_argument("--only", default="", help="run the cases whose name has one of these texts, between |")
    options = parser.parse_args()
    bench, rng = Bench(options.gpu), np.random.default_rng(0)
    cases, flat = Cases(bench, options.only), random_array(2**28 if bench.gpu else 2**26, np.float32)

    cases.extremes("argminmax, flat", flat, None)
    cases.extremes("argminmax, flat int16", random_array(2 * flat.size, np.int16), None)
    for length in (16384, 1024, 64, 16):
        cases.extremes(f"argminmax, rows of {length}", flat.reshape(-1, length), 1)
    for width in (2, 4096):
        cases.extremes(f"argminmax, {width} columns, axis 0", flat.reshape(-1, width), 0)

    a = flat[: 2**26 if bench.gpu else 2**23]
    for n_groups in (10, 10**4, 10**6):
        ids = rng.integers(0, n_groups, a.size)
        cases.groups(f"{n_groups:,} groups", a, ids, n_groups)
        if n_groups > 10:
            cases.groups(f"{n_groups:,} groups, sorted ids", a, np.sort(ids), n_groups)
    cases.groups(f"{n_groups:,} groups, one with half the data", a, ids * rng.integers(0, 2, a.size), n_groups)

    a = flat[: 2**26 if bench.gpu else 2**22]
    for window in (3, 30, 1000, 10**4, 10**5):
        cases.windows(f"Windows of {window:,}", a, window)
    cases.windows("Windows of 10,000, a noisy rise", a + np.arange(a.size, dtype=np.float32) / 4, 10**4)
    for window in (30, 1000):
        cases.windows(f"Windows of {window:,}, 64 columns, axis 0", a.reshape(-1, 64), window)

    print(bench.describe(), *[f"pandas {cases.pandas.module.__version__}"] if cases.pandas else [], sep=", ")
    header = ["Work", f"argred ({bench.unit})", "Against", f"Its time ({bench.unit})", "Ratio", "Target"]
    report(header, cases.rows, options.out and options.out / f"groups-{bench.kind}.csv")


if __name__ == "__main__":
    main()
