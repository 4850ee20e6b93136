"""Finding a C compiler, and the cache of what it has built."""

import ctypes
import errno
import os
import platform
import shlex
import shutil
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import loopy as lp
import numpy as np
import pytest
from support import output_of

import argred
from argred.backends.c import compiler, libraries, processor
from argred.cli import main
from argred.runtime import devices

pytestmark = pytest.mark.usefixtures("by_default")

GCC = shutil.which("gcc")
SOURCE = "int answer(void) { return 42; }"


def as_in_a_new_process():
    for function in (compiler._search, compiler._built, devices._warn_once):
        function.cache_clear()
    devices._native.clear()


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setattr(lp, "CACHING_ENABLED", True)
    monkeypatch.setattr(libraries, "cache_folder", lambda: tmp_path / "cache")
    monkeypatch.delenv("CC", raising=False)
    as_in_a_new_process()
    yield tmp_path / "cache"
    as_in_a_new_process()


class Wrapper:
    """A compiler that notes its runs, does *first*, and then calls gcc."""

    def __init__(self, path, first=""):
        self.path, self.log = path, path.with_name(f"{path.name}.log")
        path.parent.mkdir(exist_ok=True)
        self.log.touch()
        lines = [
            f'echo "$*" >> "{self.log}"',
            f"export PATH={shlex.quote(os.environ['PATH'])}",
            first,
            f'exec {GCC} "$@"',
        ]
        path.write_text("\n".join(["#!/bin/sh", *lines]))
        path.chmod(0o755)

    def runs(self):
        return self.log.read_text().splitlines()


@pytest.fixture
def cc(tmp_path, monkeypatch):
    wrapper = Wrapper(tmp_path / "my tools" / "cc")
    monkeypatch.setenv("CC", shlex.quote(str(wrapper.path)))
    return wrapper


def answer(source=SOURCE, options=()):
    as_in_a_new_process()
    return compiler.load_library(source, options).answer()


def test_warm_start_does_not_run_the_compiler(cc):
    assert answer() == 42
    cold = cc.runs()
    assert answer() == 42
    assert cc.runs() == cold != []


@pytest.mark.parametrize("change", ["options", "CC", "version", "model", "features"])
def test_library_is_built_anew_for_another(cc, monkeypatch, change):
    answer()
    before, chip = len(cc.runs()), processor.host_chip()
    if change == "CC":
        monkeypatch.setenv("CC", f"{os.environ['CC']} -g")
    elif change == "version":
        cc.path.write_text(cc.path.read_text() + "\n")
    elif change != "options":
        other = chip._replace(**{change: (*getattr(chip, change), "newer")})
        monkeypatch.setattr(compiler, "host_chip", lambda: other)
    assert answer(options=["-O1"] * (change == "options")) == 42
    assert len(cc.runs()) > before


def test_library_with_a_header_of_the_users_is_not_kept(tmp_path):
    for value in (1, 2):
        (tmp_path / "mine.h").write_text(f"#define MINE {value}\n")
        assert answer("#include <mine.h>\nint answer(void) { return MINE; }", [f"-I{tmp_path}"]) == value


@pytest.mark.parametrize("option", ["-funsafe-math-optimizations", "-ffast-math", "-Ofast", "-ffinite-math-only"])
def test_fast_math_in_cc_is_overruled(monkeypatch, option):
    """With it, loading a library would also make the whole process take subnormal numbers for zero."""
    monkeypatch.setenv("CC", f"gcc {option}")
    assert answer("int answer(void) { float volatile zero = 0; float x = zero / zero; return x != x; }") == 1
    assert np.finfo(np.float32).smallest_subnormal * np.float32(2) > 0


def test_unknown_cpu_gets_no_instructions_of_its_own(cc, monkeypatch):
    """Another that shares the cache might lack them."""
    monkeypatch.setattr(compiler, "host_chip", lambda: processor.Chip("x86_64", ("x86_64",), ()))
    answer()
    assert "native" not in "".join(cc.runs())


def test_compiler_that_knows_no_native_cpu_works_without(tmp_path, monkeypatch):
    picky = Wrapper(tmp_path / "cc", 'case "$*" in *=native*) exit 1 ;; esac')
    monkeypatch.setenv("CC", str(picky.path))
    assert answer() == 42


def flipped(data):
    return data[: len(data) // 2] + bytes([data[len(data) // 2] ^ 1]) + data[len(data) // 2 + 1 :]


@pytest.mark.parametrize("damage", [lambda data: data[: len(data) // 2], lambda _: b"", flipped])
def test_damaged_entries_are_replaced(cc, cache, damage):
    library = compiler.load_library(SOURCE)
    for entry in cache.iterdir():
        entry.write_bytes(damage(entry.read_bytes()))
    assert library.answer() == 42  # what is loaded does not lie in the cache
    before = len(cc.runs())
    assert answer() == answer() == 42
    assert len(cc.runs()) == 2 * before


def test_entry_under_another_name_is_not_taken(cache):
    other = SOURCE.replace("42", "7")
    assert (answer(), answer(other)) == (42, 7)
    entries = sorted(cache.iterdir())
    for entry, data in zip(entries, [path.read_bytes() for path in entries[1:] + entries[:1]], strict=True):
        entry.write_bytes(data)
    assert (answer(), answer(other)) == (42, 7)


@pytest.mark.parametrize("fault", ["file", "folders", "pipes", "full", "read_only"])
def test_unusable_cache_only_costs_time(cache, monkeypatch, fault):
    def refuse(*_, **options):
        raise OSError(errno.ENOSPC if fault == "full" else errno.EROFS, fault)

    if fault == "file":
        cache.touch()
    elif fault in ("folders", "pipes"):
        answer()
        for entry in list(cache.iterdir()):
            entry.unlink()
            (os.mkdir if fault == "folders" else os.mkfifo)(entry)
    else:  # root may write anywhere
        monkeypatch.setattr(*((os, "fsync") if fault == "full" else (Path, "mkdir")), refuse)
    assert answer() == answer() == 42
    assert fault != "full" or not list(cache.iterdir())


@pytest.mark.parametrize("forbidden", ["cache", "temporary"])
def test_folder_that_forbids_programs_is_passed_over(tmp_path, monkeypatch, forbidden):
    def load(path, original=ctypes.CDLL):
        if Path(path).is_relative_to(tmp_path / forbidden):
            raise OSError(f"{path}: failed to map segment from shared object")
        return original(path)

    (tmp_path / "temporary").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "temporary"))
    monkeypatch.setattr(ctypes, "CDLL", load)
    assert answer() == answer() == 42
    assert not list((tmp_path / "temporary").iterdir())


def test_many_may_build_the_same_library_at_once(cache):
    found = compiler.host_compiler()
    with ThreadPoolExecutor(6) as builders:  # with no lock between them, as between processes
        built = list(builders.map(lambda _: compiler._built.__wrapped__(found, SOURCE, ()), range(6)))
    assert [library.answer() for library in built] == [42] * 6
    assert len(list(cache.iterdir())) == 2  # the other is for the compiler's options


def test_error_in_the_source_is_quoted():
    with pytest.raises(argred.ArgredError, match=r"the C compiler .*kernel\.c:1:.*error.*missing"):
        answer("int answer(void) { return missing; }")


@pytest.mark.parametrize(
    ("value", "message"), [("no-such-cc", "names no program"), ("false", "does not work"), ("'gcc", "is no command")]
)
def test_broken_cc_is_named(monkeypatch, queue, value, message):
    monkeypatch.setenv("CC", value)
    with pytest.warns(RuntimeWarning, match=f"CC={value} {message}.*so host data runs on OpenCL") as caught:
        assert argred.argmin(np.float32([3, 1, 2])) == 1
    assert caught[-1].filename == __file__
    monkeypatch.setenv("ARGRED_BACKEND", "c")
    with pytest.raises(argred.ArgredError, match=f"CC={value} {message}.*Correct CC"):
        argred.argmin(np.float32([3, 1, 2]))


def test_installed_compiler_that_does_not_work_is_passed_over(tmp_path, monkeypatch):
    broken, sound = Wrapper(tmp_path / "bin" / "cc", "exit 1"), Wrapper(tmp_path / "bin" / "clang")
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    assert answer() == 42
    assert broken.runs()
    assert sound.runs()


def test_compiler_from_pip_stands_in(tmp_path, monkeypatch):
    zig = Wrapper(tmp_path / "ziglang" / "zig", '[ "$1" = cc ] && shift || exit 1')
    (tmp_path / "ziglang" / "__init__.py").touch()
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("PATH", str(tmp_path))
    assert answer() == 42
    assert all("-nostdlib" in run for run in zig.runs())
    needs_libgcc = "int answer(void) { __int128 volatile x = 84, y = 2; return __divti3(x, y); }"
    assert answer(f'__int128 __divti3(__int128, __int128) __attribute__((visibility("hidden")));{needs_libgcc}') == 42
    assert "-nostdlib" not in zig.runs()[-1]


def test_host_data_runs_on_opencl_without_a_compiler(tmp_path, monkeypatch, queue):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setitem(sys.modules, "ziglang", None)
    assert devices.backend_for().processor().name.endswith(" ".join(queue.device.name.split()))
    assert devices.native_backend() is None


def test_float16_goes_elsewhere_if_the_compiler_lacks_it(tmp_path, monkeypatch, queue):
    """gcc has it from version 12."""
    a, old = np.float16([3, 1, 2]), Wrapper(tmp_path / "bin" / "cc", 'set -- -U__FLT16_MAX__ "$@"')
    monkeypatch.setenv("CC", str(old.path))
    assert argred.argmin(a) == argred.argmin(a) == 1
    monkeypatch.setenv("ARGRED_BACKEND", "c")
    with pytest.raises(TypeError, match=r"has no float16\. Use gcc 12"):
        argred.argmin(a)
    runs = old.runs()
    monkeypatch.delenv("CC")
    monkeypatch.setenv("PATH", f"{old.path.parent}{os.pathsep}{os.environ['PATH']}")
    assert argred.argmin(a) == 1
    assert old.runs() == runs


@pytest.mark.skipif(not shutil.which("clang") and "CI" not in os.environ, reason="needs clang")
def test_clang_builds_every_operation():
    program = """if True:
        import numpy as np, argred
        from support import assert_same, oracle, running_oracle, segment_oracle, sorted_oracle, tricky
        a, offsets = tricky("f4", (400, 1000)), np.arange(0, 1000, 70)
        assert_same(argred.argmin(a, 1), a.argmin(1))
        assert_same(argred.argmin(a, 0), a.argmin(0))
        assert_same(argred.argmin(a[:9].astype("f2"), 1), a[:9].astype("f2").argmin(1))
        assert_same(argred.topk(a[:9], 5)[1], sorted_oracle(a[:9], "argmax")[:, :5])
        assert_same(argred.cummin(a[:9])[1], running_oracle(a[:9]))
        assert_same(argred.segment_argmin(a[0], offsets), segment_oracle(a[0], offsets))
        points = np.arange(300, dtype="f4").reshape(-1, 3)
        assert_same(argred.nearest(points, points), np.arange(100))
        print(argred.runtime.devices.backend_for().compiler)
    """
    assert "clang" in output_of("-c", program, CC="clang", ARGRED_BACKEND="c")


@pytest.mark.parametrize(
    ("text", "name", "lanes"),
    [
        ("model name\t: Some  Xeon\nflags\t: sse2 avx2 avx512f\n\nflags\t: other\n", "Some  Xeon", 16),
        ("model name\t: Some Zen\nflags\t: avx2\n", "Some Zen", 8),
        ("processor\t: 0\nFeatures\t: fp asimd\nCPU implementer\t: 0x41\nCPU part\t: 0xd0c\n", "0x41 0xd0c", 4),
    ],
)
def test_cpu_is_known_by_its_first_core(tmp_path, monkeypatch, text, name, lanes):
    (tmp_path / "cpuinfo").write_text(text)
    monkeypatch.setattr(processor, "_CPU_INFO", tmp_path / "cpuinfo")
    chip = processor._chip_on_linux()
    assert chip.name.endswith(name)
    assert chip.lanes == lanes
    assert chip.features
    assert "other" not in chip.features


@pytest.mark.skipif(platform.machine() != "x86_64", reason="sets a register of x86")
def test_thread_that_flushes_subnormals_changes_no_result():
    program = """
import numpy as np, argred
from argred.backends.c.compiler import load_library
mode = load_library("int swap(int bits) { int old = __builtin_ia32_stmxcsr(); __builtin_ia32_ldmxcsr(bits); return old; }")
a = np.zeros((2048, 4096), "f4")
a.view("i4")[:, 77] = 5
usual = mode.swap(0x9FC0)
found = [argred.argmax(a, 1), argred.argmax(a[:3], 1)]
print(hex(mode.swap(usual) & ~63), *np.unique(np.concatenate([*found, argred.argmax(a, 1)])))
"""  # noqa: E501
    assert output_of("-c", program, ARGRED_BACKEND="c") == "0x9fc0 77\n"


def test_hidden_symbols_and_cplusplus_in_cc(monkeypatch):
    monkeypatch.setenv("CC", "gcc -fvisibility=hidden")
    assert answer() == 42
    monkeypatch.setenv("CC", "clang -x c++")
    assert "CC=clang -x c++" in compiler.find_compiler()


def test_compiler_that_has_broken_since_its_test_is_named(tmp_path, monkeypatch, capsys):
    ailing = Wrapper(tmp_path / "cc", f"[ -e {tmp_path}/broken ] && exit 1")
    monkeypatch.setenv("CC", str(ailing.path))
    assert answer() == 42
    (tmp_path / "broken").touch()
    with pytest.raises(argred.ArgredError, match="Name another in CC"):
        answer("int answer(void) { return 43; }")
    main(["devices"])
    assert "does not work" in capsys.readouterr().out.splitlines()[0]
