"""Runs a program as on a machine that allows less, by a seccomp filter."""

import argparse
import ctypes
import fcntl
import os
import platform
import struct

UNSHARE = {"x86_64": 272, "aarch64": 97}
SECCOMP = {"x86_64": 317, "aarch64": 277}
LANDLOCK_CREATE_RULESET = 444
LOAD, JUMP_IF_EQUAL, RETURN = 0x20, 0x15, 0x06
ALLOW, FAIL, NOTIFY = 0x7FFF0000, 0x00050000, 0x7FC00000
EPERM, ENOSYS = 1, 38
RECEIVE, SEND = 0xC0502100, 0xC0182101
LIBC = ctypes.CDLL(None, use_errno=True)


def landlock_abi():
    return max(LIBC.syscall(LANDLOCK_CREATE_RULESET, None, ctypes.c_size_t(0), 1), 0)


def install_filter(has_namespaces, abi):
    """Returns a descriptor that hears each question for the Landlock ABI."""
    asked = ALLOW if abi is None else NOTIFY if abi else FAIL | ENOSYS
    program = [
        (LOAD, 0, 0, 0),  # The call's number.
        (JUMP_IF_EQUAL, 0, 1, UNSHARE[platform.machine()]),
        (RETURN, 0, 0, ALLOW if has_namespaces else FAIL | EPERM),
        (JUMP_IF_EQUAL, 0, 4, LANDLOCK_CREATE_RULESET),
        (LOAD, 0, 0, 32),  # Its flags.
        (JUMP_IF_EQUAL, 0, 1, 1),
        (RETURN, 0, 0, asked),
        (RETURN, 0, 0, FAIL | ENOSYS if abi == 0 else ALLOW),
        (RETURN, 0, 0, ALLOW),
    ]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *line) for line in program))
    no_new_privs, set_filter, new_listener = 38, 1, 8
    LIBC.prctl(no_new_privs, *map(ctypes.c_ulong, (1, 0, 0, 0)))
    whole = struct.pack("HP", len(program), ctypes.addressof(code))
    listener = LIBC.syscall(
        SECCOMP[platform.machine()], set_filter, new_listener if abi else 0, whole
    )
    assert listener >= 0, os.strerror(ctypes.get_errno())
    return listener


def answer_for_ever(listener, abi):
    while True:
        question = bytearray(80)
        try:
            fcntl.ioctl(listener, RECEIVE, question)
            fcntl.ioctl(listener, SEND, question[:8] + struct.pack("qiI", abi, 0, 0))
        except FileNotFoundError:  # Whoever asked has died.
            continue


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--no-namespaces", action="store_true")
    parser.add_argument("--landlock", type=int, help="the ABI to report; 0 for none")
    parser.add_argument("--uid", type=int)
    parser.add_argument("command", nargs=argparse.REMAINDER)
    options = parser.parse_args()
    listener = install_filter(not options.no_namespaces, options.landlock)
    if options.landlock and os.fork() == 0:
        answer_for_ever(listener, options.landlock)
    if options.uid is not None:
        os.setgroups([])
        os.setgid(options.uid)
        os.setuid(options.uid)
    os.execv(options.command[0], options.command)


if __name__ == "__main__":
    main()
