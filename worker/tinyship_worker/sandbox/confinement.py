"""What a child gives up before it touches a model. None of it can be undone."""

import ctypes
import errno
import os
import platform
import resource
import signal
import struct
import sys
from contextlib import suppress

MEMORY_BYTES = 4 * 2**30

_PR_SET_PDEATHSIG, _PR_SET_DUMPABLE, _PR_SET_SECCOMP, _PR_SET_NO_NEW_PRIVS = 1, 4, 22, 38
_LANDLOCK_CREATE_RULESET, _LANDLOCK_RESTRICT_SELF = 444, 446

# The kernel's name for each architecture, and its column below.
_ARCHITECTURES = {"x86_64": (0xC000003E, 0), "aarch64": (0xC00000B7, 1)}
_ALLOWED = {
    "write": (1, 64),
    "mmap": (9, 222),
    "mprotect": (10, 226),
    "munmap": (11, 215),
    "brk": (12, 214),
    "mremap": (25, 216),
    "madvise": (28, 233),
    "futex": (202, 98),
    "clock_gettime": (228, 113),
    "getpid": (39, 172),
    "gettid": (186, 178),
    "rt_sigreturn": (15, 139),
    "exit_group": (231, 94),
}
_TGKILL = (234, 131)  # for abort(), and only on the child itself

_libc = ctypes.CDLL(None)
_machine = platform.machine() if sys.maxsize > 2**32 else ""


def confine(cpu_seconds: int) -> list[str]:
    """The layers that this system could apply."""
    _lower(resource.RLIMIT_CPU, cpu_seconds, grace=1)  # SIGXCPU first, which tells a hang from a kill
    _lower(resource.RLIMIT_AS, MEMORY_BYTES)
    for kind in (resource.RLIMIT_CORE, resource.RLIMIT_FSIZE, resource.RLIMIT_NPROC):
        _lower(kind, 0)
    if sys.platform != "linux":
        return ["rlimits"]
    _prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    _prctl(_PR_SET_DUMPABLE, 0)  # a crash handler that takes cores through a pipe ignores RLIMIT_CORE
    _prctl(_PR_SET_NO_NEW_PRIVS, 1)
    return ["rlimits", *(name for name, apply in (("landlock", _landlock), ("seccomp", _seccomp)) if apply())]


def _lower(kind: int, limit: int, grace: int = 0) -> None:
    with suppress(ValueError):  # the limit is lower already, or macOS does not have it
        resource.setrlimit(kind, (limit, limit + grace))


def _prctl(option: int, *arguments: int) -> bool:
    return bool(_libc.prctl(option, *map(ctypes.c_ulong, (*arguments, 0, 0, 0)[:4])) == 0)


def _syscall(*arguments: int) -> int:
    return int(_libc.syscall(*map(ctypes.c_long, arguments)))


def _landlock() -> bool:
    """A ruleset that handles every right that this kernel knows, and grants none."""
    version = _syscall(_LANDLOCK_CREATE_RULESET, 0, 0, 1)
    if version < 1:
        return False
    file_rights = {1: 13, 2: 14, 3: 15, 4: 15}.get(version, 16)
    tcp, signals_and_abstract_sockets = 3 * (version >= 4), 3 * (version >= 6)
    handled = (ctypes.c_uint64 * 3)(2**file_rights - 1, tcp, signals_and_abstract_sockets)
    ruleset = _syscall(_LANDLOCK_CREATE_RULESET, ctypes.addressof(handled), ctypes.sizeof(handled), 0)
    if ruleset < 0:
        return False
    applied = _syscall(_LANDLOCK_RESTRICT_SELF, ruleset, 0) == 0
    os.close(ruleset)
    return applied


def _seccomp() -> bool:
    """Any other call fails, and does not kill: a library that only probes must not get a model rejected."""
    if _machine not in _ARCHITECTURES:
        return False
    architecture, column = _ARCHITECTURES[_machine]
    load, if_equal, answer = 0x20, 0x15, 0x06
    allow, refuse = (answer, 0, 0, 0x7FFF0000), (answer, 0, 0, 0x00050000 | errno.EPERM)
    program = [(load, 0, 0, 4), (if_equal, 1, 0, architecture), refuse, (load, 0, 0, 0)]
    for numbers in _ALLOWED.values():
        program += [(if_equal, 0, 1, numbers[column]), allow]
    program += [
        (if_equal, 0, 3, _TGKILL[column]),
        (load, 0, 0, 16),
        (if_equal, 0, 1, os.getpid()),
        allow,
        refuse,
    ]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in program))
    header = ctypes.create_string_buffer(struct.pack("HP", len(program), ctypes.addressof(code)))
    return _prctl(_PR_SET_SECCOMP, 2, ctypes.addressof(header))
