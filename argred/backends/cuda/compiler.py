"""Compile CUDA with NVRTC, which needs no GPU, and keep the machine code on disk."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

from pytools.persistent_dict import PersistentDict

from argred.backends.cuda.driver import CudaError, nvidia
from argred.backends.disk import stored_or_made

_OPTIONS = ("--device-as-default-execution-space",)  # loopy declares some of its own functions as in plain C
_LONGEST_LOG = 2000


def nvrtc_version() -> tuple[int, int]:
    nvrtc = nvidia("bindings.nvrtc")
    try:
        _, major, minor = nvrtc.nvrtcVersion()
    except RuntimeError as error:
        raise CudaError("CUDA needs NVRTC, which is missing. Run: pip install 'argred[cuda]'") from error
    return major, minor


def cubin_of(source: str, architecture: str, options: Sequence[str] = ()) -> bytes:
    """The machine code of *source* for an architecture such as ``sm_90``."""
    key = repr((source, architecture, (*_OPTIONS, *options), nvrtc_version()))
    store: Any = partial(PersistentDict, "argred-cubins", safe_sync=False)
    return stored_or_made(store, key, partial(compiled, source, architecture, options))


def compiled(source: str, architecture: str, options: Sequence[str] = (), form: str = "CUBIN") -> bytes:
    """The same from NVRTC itself, or with the *form* ``"PTX"`` the assembly."""
    words = [f"--gpu-architecture={architecture}", *_OPTIONS, *options]
    nvrtc = nvidia("bindings.nvrtc")
    if "#include" in source and (headers := nvidia("pathfinder").find_nvidia_header_directory("cudart")):
        words.append(f"--include-path={headers}")
    _, program = nvrtc.nvrtcCreateProgram(source.encode(), b"argred.cu", 0, [], [])
    try:
        (status,) = nvrtc.nvrtcCompileProgram(program, len(words), [word.encode() for word in words])
        if status:
            log = _read(nvrtc, program, "ProgramLog").decode(errors="replace")
            version = "{}.{}".format(*nvrtc_version())
            raise CudaError(f"NVRTC {version} cannot compile a kernel for {architecture}:\n{log[:-1][:_LONGEST_LOG]}")
        return _read(nvrtc, program, form)
    finally:
        nvrtc.nvrtcDestroyProgram(program)


def _read(nvrtc: Any, program: Any, part: str) -> bytes:
    memory = bytearray(getattr(nvrtc, f"nvrtcGet{part}Size")(program)[1])
    getattr(nvrtc, f"nvrtcGet{part}")(program, memory)
    return bytes(memory)
