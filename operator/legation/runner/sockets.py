"""Takes the network away from a process and its children, with no privilege and no container."""

import ctypes
import errno
import platform
import socket
import struct
import sys

from legation.runner.plan import RunError

_PR_SET_SECCOMP, _PR_SET_NO_NEW_PRIVS, _FILTER_MODE = 22, 38, 2
_LOAD, _IF_EQUAL, _IF_AT_LEAST, _RETURN = 0x20, 0x15, 0x35, 0x06
_ALLOW, _REFUSE = 0x7FFF0000, 0x00050000 | errno.ENETUNREACH
_CALL, _ARCHITECTURE, _FIRST_ARGUMENT = 0, 4, 16  # offsets in the kernel's seccomp_data
_MACHINES = {"x86_64": (0xC000003E, 41), "aarch64": (0xC00000B7, 198)}
"""The audit code, and the number of socket(2)."""
_IO_URING_SETUP, _X32_CALLS = 425, 0x40000000  # the other ways to a socket


def forbid() -> None:
    """From now on, only Unix sockets can be made. Other systems than Linux run nothing but the sandbox."""
    if sys.platform != "linux":
        return
    if (machine := _MACHINES.get(platform.machine())) is None:
        raise RunError(f"The inventory was not read, since the runner cannot be confined on {platform.machine()}.")
    program = [  # a jump gives how many instructions to skip if it holds, and if not
        (_LOAD, 0, 0, _ARCHITECTURE),
        (_IF_EQUAL, 0, 7, machine[0]),
        (_LOAD, 0, 0, _CALL),
        (_IF_AT_LEAST, 5, 0, _X32_CALLS),
        (_IF_EQUAL, 4, 0, _IO_URING_SETUP),
        (_IF_EQUAL, 0, 2, machine[1]),
        (_LOAD, 0, 0, _FIRST_ARGUMENT),
        (_IF_EQUAL, 0, 1, socket.AF_UNIX),
        (_RETURN, 0, 0, _ALLOW),
        (_RETURN, 0, 0, _REFUSE),
    ]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *instruction) for instruction in program))
    prctl, header = ctypes.CDLL(None).prctl, struct.pack("HP", len(program), ctypes.addressof(code))
    if prctl(_PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) or prctl(_PR_SET_SECCOMP, _FILTER_MODE, header, 0, 0):
        raise RunError("The inventory was not read, since the runner could not close its network; allow it seccomp.")
