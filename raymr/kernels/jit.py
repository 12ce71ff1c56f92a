"""The `kernel` and `inline` decorators, and the on-disk cache of their machine code.

Numba takes 0.5 s to import and initialize, and cannot be interrupted safely. It therefore runs only in a
subprocess (`compiler.py`), once per machine. Every other process loads the cached object code with llvmlite
and calls it through ctypes, which releases the GIL.
"""

import ctypes
import fcntl
import functools
import hashlib
import os
import pickle
import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, cast, get_args

import numpy as np

from raymr.errors import Error

KERNELS: dict[str, Kernel] = {}
INLINE_FUNCTIONS: list[Callable[..., Any]] = []

_IMPORT_PATH = os.pathsep.join(map(os.path.abspath, sys.path))  # on which this package was found
# Numba passes a one-dimensional array as (meminfo, parent, size, itemsize, data, shape, stride).
_ARRAY_FIELD_COUNT = 7


class Kernel:
    """A compiled function. `dtypes` has the element type of each array parameter, and None for an int."""

    def __init__(self, function: Callable[..., int | None]) -> None:
        self.function = function
        self.name = f"{function.__module__}.{function.__name__}"
        annotations = dict(function.__annotations__)
        self.returns_int = annotations.pop("return") is int
        self.dtypes = list(map(_parse_annotation, annotations.values()))

    def __call__(self, *arguments: Any) -> int:
        fields: list[int] = []
        for argument, dtype in zip(arguments, self.dtypes, strict=True):
            if dtype is None:
                fields.append(int(argument))
            elif argument.dtype == dtype and argument.ndim == 1 and argument.flags.c_contiguous:
                size, itemsize = argument.size, dtype.itemsize
                fields += 0, 0, size, itemsize, argument.ctypes.data, size, itemsize
            else:
                raise TypeError(f"{self.name} expects a contiguous 1-D {dtype} array; got {argument!r:.80}.")
        result, exception = ctypes.c_int64(), ctypes.c_void_p()
        # Status 0 means that a value was returned, and -2 that None was.
        if self._entry_point(ctypes.byref(result), ctypes.byref(exception), *fields) not in (0, -2):
            raise IndexError(f"{self.name} accessed an array out of bounds.")
        return result.value

    @functools.cached_property
    def _entry_point(self) -> Callable[..., int]:
        engine, symbols = load_kernels()
        self._engine = engine  # owns the executable memory
        field_count = sum(1 if dtype is None else _ARRAY_FIELD_COUNT for dtype in self.dtypes)
        prototype = ctypes.CFUNCTYPE(ctypes.c_int32, *[ctypes.c_void_p] * 2, *[ctypes.c_int64] * field_count)
        return prototype(engine.get_function_address(symbols[self.name]))


def kernel[Function: Callable[..., int | None]](function: Function) -> Function:
    """Compile `function`, which must be defined in a module of this package, for its annotated signature.

    Each parameter is an `int` or a contiguous one-dimensional `NDArray[...]`; the result is `int` or None.
    A kernel cannot allocate or raise, so its caller passes the output arrays. Array accesses are checked only
    under `NUMBA_BOUNDSCHECK=1`.
    """
    compiled = Kernel(function)
    KERNELS[compiled.name] = compiled
    return cast(Function, compiled)


def inline[Function: Callable[..., Any]](function: Function) -> Function:
    """Make `function` callable from kernels, into which it is inlined."""
    INLINE_FUNCTIONS.append(function)
    return function


@functools.cache
def load_kernels() -> tuple[Any, dict[str, str]]:
    """Load all kernels into this process, compiling them if they are not cached.

    Returns the LLVM execution engine and the symbol of each kernel.
    """
    from llvmlite import binding

    object_code, symbols = pickle.loads(_read_or_compile())
    engine = binding.create_mcjit_compiler(binding.parse_assembly(""), create_target_machine())
    engine.add_object_file(binding.ObjectFileRef.from_data(object_code))
    engine.finalize_object()
    return engine, symbols


@functools.cache
def start_loading_kernels() -> None:
    """Call `load_kernels` in a background thread. If it fails, the first kernel call raises the error."""

    def load_quietly() -> None:
        with suppress(Exception):
            load_kernels()

    threading.Thread(target=load_quietly, name="raymr-kernels", daemon=True).start()


def create_target_machine() -> Any:
    """Return the LLVM target machine for this host's CPU."""
    from llvmlite import binding

    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    return binding.Target.from_triple(binding.get_process_triple()).create_target_machine(
        cpu=binding.get_host_cpu_name(), features=binding.get_host_cpu_features().flatten(), opt=3, jit=True
    )


def get_cache_path() -> Path:
    """Return the cache file for this package's source, this CPU and the bounds-check setting."""
    from llvmlite import binding

    host = binding.get_process_triple(), binding.get_host_cpu_features().flatten(), binding.llvm_version_info
    sources = [path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py"))]
    digest = hashlib.sha256(repr((host, os.environ.get("NUMBA_BOUNDSCHECK"), sources)).encode()).hexdigest()
    directory = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return Path(directory, "raymr", f"kernels-{digest[:32]}")


def _read_or_compile() -> bytes:
    """Return the compiler's output. Concurrent callers wait for one compilation if the cache is writable."""
    path = get_cache_path()
    if output := _read_cache(path):
        return output
    with ExitStack() as stack:
        with suppress(OSError):
            path.parent.mkdir(parents=True, exist_ok=True)
            lock_file = stack.enter_context(path.with_suffix(".lock").open("w"))
            fcntl.flock(lock_file, fcntl.LOCK_EX)
            stack.callback(fcntl.flock, lock_file, fcntl.LOCK_UN)  # a forked process may keep the file open
        if output := _read_cache(path):
            return output
        content = _run_compiler()
        with suppress(OSError):
            path.write_bytes(content)
        return _verify_checksum(content)


def _read_cache(path: Path) -> bytes:
    """Return the cached output, or no bytes if the file is missing or incomplete."""
    try:
        return _verify_checksum(path.read_bytes())
    except OSError:
        return b""


def _run_compiler() -> bytes:
    # Numba settings that are meant for the user's own functions, such as NUMBA_DISABLE_JIT, do not apply.
    environment = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith("NUMBA_") or name == "NUMBA_BOUNDSCHECK"
    }
    environment["PYTHONPATH"] = _IMPORT_PATH
    command = [sys.executable, "-P", "-m", "raymr.kernels.compiler"]
    process = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, env=environment)
    if not _verify_checksum(process.stdout):
        raise Error(
            f"Compiling raymr's kernels with Numba failed:\n{process.stderr.decode(errors='replace')}"
        )
    return process.stdout


def add_checksum(payload: bytes) -> bytes:
    """Return `payload` prefixed with its SHA-256, so that a truncated or corrupt copy is never executed."""
    return hashlib.sha256(payload).digest() + payload


def _verify_checksum(content: bytes) -> bytes:
    """Return the payload of `content`, or no bytes if its checksum does not match."""
    return content[32:] if add_checksum(content[32:]) == content else b""


def _parse_annotation(annotation: Any) -> np.dtype[Any] | None:
    return None if annotation is int else np.dtype(get_args(annotation)[0])
