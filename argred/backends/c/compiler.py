"""Find the C compiler, and turn source into a loaded library."""

from __future__ import annotations

import ctypes
import os
import platform
import shlex
import shutil
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import lru_cache, partial
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

from argred.backends.c.libraries import in_new_folder, loaded, store, stored
from argred.backends.c.processor import host_chip
from argred.errors import ArgredError, DtypeError

_EXTRA = "argred's extra cc (pip install 'argred[cc]')"
_NO_HALVES = "argred: float16 needs"  # from an #error in the source
_ZIG_CACHES = ("ZIG_GLOBAL_CACHE_DIR", "ZIG_LOCAL_CACHE_DIR")
_NAMES = ("cc", "gcc", "clang")
_OPTIONS = (
    "-std=gnu11", "-O2", "-fPIC", "-shared", "-w", "-fno-strict-aliasing", "-fvisibility=default",
    "-pipe",  # the assembler then runs beside the compiler
    "-ftree-vectorize",  # part of -O2 only from gcc 12
    # Whatever CC holds, NaN has to be seen, and loading a library must not make the process flush subnormals.
    "-fno-fast-math", "-fno-finite-math-only", "-fno-unsafe-math-optimizations", "-fno-math-errno",
)  # fmt: skip
#: Needs what every kernel needs: the C library's headers, vector types, a linker, and C rather than C++.
_PROBE = "#include <math.h>\n#include <stdint.h>\ntypedef int32_t lanes __attribute__((vector_size(16)));\nlanes new;\n"


class CompilerError(ArgredError):
    """There is no C compiler, or it has failed."""


class NoHalvesError(CompilerError, DtypeError):
    """A kernel has float16, and the compiler has no such type."""


class Compiler(NamedTuple):
    """A command that compiles C. Its *stamp* changes with its version, and is known without running it."""

    command: tuple[str, ...]
    stamp: tuple[tuple[str, int, int], ...]
    options: tuple[str, ...] = ()  # those for this CPU

    @classmethod
    def of(cls, words: Sequence[str]) -> Compiler:
        programs = [os.path.realpath(path) for path in map(shutil.which, words) if path]  # two in "ccache gcc"
        stamp = tuple((path, os.stat(path).st_size, os.stat(path).st_mtime_ns) for path in programs)
        return cls((os.path.abspath(shutil.which(words[0]) or words[0]), *words[1:]), stamp)

    def __str__(self) -> str:
        return shlex.join(self.command)

    def key(self, *what: object) -> str:
        """Names in the cache what this compiler makes for this CPU and this C library."""
        return repr((*self, _OPTIONS, host_chip(), platform.system(), platform.libc_ver(), what))

    def build(self, source: str, options: Sequence[str] = ()) -> tuple[ctypes.CDLL, bytes]:
        """The library, and the content of its file."""
        if Path(self.command[0]).name == "zig":
            # zig would first build its runtime libraries, for 5 s. Few kernels need more than Python has loaded.
            with suppress(OSError):
                content = in_new_folder(partial(self._compile, source, [*options, "-nostdlib"], _ZIG_CACHES))
                return loaded(content), content
        try:
            content = in_new_folder(partial(self._compile, source, [*options, "-lm"], ()))
            return loaded(content), content
        except OSError as error:
            kind = NoHalvesError if _NO_HALVES in str(error) else CompilerError
            raise kind(f"the C compiler {self} built no library that loads: {error}") from error

    def _compile(self, source: str, options: Sequence[str], variables: Sequence[str], folder: Path) -> bytes:
        """Run the compiler in *folder*, which is also the value of these environment *variables*."""
        code, library, log = (folder / name for name in ("kernel.c", "kernel.so", "log"))
        code.write_text(source, "utf-8")
        command = [*self.command, *_OPTIONS, *self.options, str(code), *options, "-o", str(library)]
        # No pipe, and close_fds=False for the same reason: a child that another thread forks would keep it open.
        with log.open("wb") as output:
            status = subprocess.call(
                command, stdin=subprocess.DEVNULL, stdout=output, stderr=output, close_fds=False,
                env={**os.environ, **dict.fromkeys(["TMPDIR", *variables], str(folder))},
            )  # fmt: skip
        if status:
            lines = log.read_text(errors="replace").replace(f"{folder}{os.sep}", "").strip().splitlines()
            raise OSError(next((line for line in lines if "error" in line), [*lines, f"exit status {status}"][0]))
        return library.read_bytes()


def _native_options(command: Sequence[str]) -> list[tuple[str, ...]]:
    """Ways to ask for this CPU's instructions, of which the last asks for nothing."""
    chip = host_chip()
    if not chip.features or any(word.startswith(("-march=", "-mcpu=")) for word in command):
        return [()]  # the cache could not tell an unknown CPU from another
    if platform.machine().lower() in ("x86_64", "amd64"):
        return [("-march=native", *["-mprefer-vector-width=512"] * (chip.lanes == 16)), ("-march=native",), ()]
    return [("-mcpu=native",), ("-march=native",), ()]


def _tested(compiler: Compiler) -> Compiler:
    """*compiler* with the first options for this CPU that it accepts. Raises if it builds nothing."""
    key = compiler.key("options", _PROBE, choices := _native_options(compiler.command))
    if (known := stored(key)) is not None:
        return compiler._replace(options=tuple(known.decode().split()))
    for options in (choices[0], *choices):  # the best gets two tries, or one mishap would slow all later kernels
        try:
            compiler.build(_PROBE, options)
        except CompilerError:
            if not options:
                raise
        else:
            break
    store(key, " ".join(options).encode())
    return compiler._replace(options=options)


def _installed() -> Iterator[list[str]]:
    yield from ([name] for name in _NAMES if shutil.which(name))
    if (package := find_spec("ziglang")) and package.origin:
        yield [str(Path(package.origin).with_name("zig")), "cc"]


@lru_cache(maxsize=8)
def _search(choice: str, path: str | None) -> Compiler | str:
    """The compiler, or what is wrong. The result depends on *path*, which is ``PATH``."""
    problems = []
    try:
        words = shlex.split(choice)
    except ValueError as error:
        return f"CC={choice} is no command: {error}"
    if words and not shutil.which(words[0]):
        return f"CC={choice} names no program"
    for command in [words] if words else _installed():
        try:
            return _tested(Compiler.of(command))
        except CompilerError as error:
            problems.append(f"CC={choice} does not work: {error}" if words else str(error))
    return problems[0] if problems else "there is no C compiler"


def find_compiler() -> Compiler | str:
    """The compiler that ``CC`` names, else the first installed one that works. Without one, what is wrong."""
    return _search(os.environ.get("CC", ""), os.environ.get("PATH"))


def fault_of(compiler: Compiler) -> str:
    """What is wrong with a compiler now, if anything. The cache may know it from a machine on which it was whole."""
    try:
        compiler.build(_PROBE)
    except CompilerError as error:
        return str(error)
    return ""


def cure_for(problem: str) -> str:
    if problem.startswith("CC="):
        return "Correct CC, or unset it"
    return f"Install gcc or clang, or without root {_EXTRA}"


def host_compiler() -> Compiler:
    """Like :func:`find_compiler`, but raises if there is none."""
    if isinstance(found := find_compiler(), str):
        raise CompilerError(f"{found}. {cure_for(found)}.")
    return found


def load_library(source: str, options: Sequence[str] = ()) -> ctypes.CDLL:
    """Build C *source* for this CPU, with further *options* for the compiler, or take it from the cache."""
    return library_from(host_compiler(), source, tuple(options))


def library_from(compiler: Compiler, source: str, options: tuple[str, ...]) -> ctypes.CDLL:
    """A library stays loaded until the process ends, so the addresses of its functions stay good."""
    if (library := _built(compiler, source, options)) is not None:
        return library
    for words in () if os.environ.get("CC", "").strip() else _installed():
        with suppress(CompilerError):
            if (library := _built(_tested(Compiler.of(words)), source, options)) is not None:
                return library
    raise NoHalvesError(f"the C compiler {compiler} has no float16. Use gcc 12 or later, clang, or {_EXTRA}.")


@lru_cache(maxsize=512)
def _built(compiler: Compiler, source: str, options: tuple[str, ...]) -> ctypes.CDLL | None:
    """The library, or *None* if the compiler lacks float16. The cache remembers that too, by an empty entry."""
    if '#include "' in source or any(option.startswith(("-I", "-i", "-L")) for option in options):
        return compiler.build(source, options)[0]  # the cache would not notice a change in the user's own files
    if (content := stored(key := compiler.key(source, options))) is not None:
        with suppress(OSError):  # it may need a library that only the machine that built it has
            return loaded(content) if content else None
    try:
        library, content = compiler.build(source, options)
    except NoHalvesError:
        store(key, b"")
        return None
    except CompilerError as error:
        if fault_of(compiler):
            raise CompilerError(f"{error}. Name another in CC, or set ARGRED_BACKEND=opencl.") from error
        raise
    store(key, content)
    return library
