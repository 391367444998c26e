"""Runs as a program: imports the core once, then forks a `blackboard` process for each caller (see forked.py)."""

import gc
import marshal
import os
import select
import signal
import socket
import sys

import cryptography.hazmat.primitives.serialization  # noqa: F401

import blackboard._cli.main  # noqa: F401
from blackboard import Board  # noqa: F401
from blackboard.__main__ import start


def next_caller(listener):
    """Returns only in a child. The server itself ends when its stdin closes."""
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while sys.stdin not in select.select([listener, sys.stdin], [], [])[0]:
        caller, _ = listener.accept()
        if not os.fork():
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            return caller
        caller.close()
    sys.exit()


def stand_in_for(caller):
    """Returns in a process that has the caller's streams, folder, arguments and environment."""
    if command := os.fork():
        status = os.waitstatus_to_exitcode(os.waitpid(command, 0)[1])
        caller.send(marshal.dumps(status))
        os._exit(0)
    for number, stream in enumerate(socket.recv_fds(caller, 1, 3)[1]):
        os.dup2(stream, number)
        os.close(stream)
    # Python noted at its start whether each stream can seek.
    sys.stdin, sys.stdout, sys.stderr = (
        open(number, mode, closefd=False)  # noqa: SIM115
        for number, mode in enumerate("rww")
    )
    sys.stderr.reconfigure(line_buffering=True)
    with caller.makefile("rb") as request:
        folder, sys.argv, environment = marshal.load(request)
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment)


if __name__ == "__main__":
    gc.freeze()
    with socket.socket(fileno=int(sys.argv[1])) as listener, next_caller(listener) as caller:
        stand_in_for(caller)
    start()
