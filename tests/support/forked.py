"""A `blackboard` program that starts quickly. Most of a command's time goes on imports.

Each call is the real program in a process of its own, forked from one that has imported the core.
Signals don't reach that process, so this is only for commands that end by themselves.
"""

import atexit
import functools
import os
import socket
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

from .docs import VENV_PATH

_CALLER = """\
#!{python} -IS
import marshal, os, socket, sys
server = socket.socket(socket.AF_UNIX)
server.connect({address!r})
socket.send_fds(server, [b"."], [0, 1, 2])
server.sendall(marshal.dumps((os.getcwd(), sys.argv, dict(os.environ))))
status = marshal.loads(server.recv(64))
sys.exit(status) if status >= 0 else os.kill(os.getpid(), -status)
"""


@functools.cache
def forked_program():
    """Its path, which ends in bin/blackboard."""
    stack = ExitStack()
    top = Path(stack.enter_context(tempfile.TemporaryDirectory()))
    atexit.register(stack.close)
    address, program = str(top / "socket"), top / "bin/blackboard"
    with socket.create_server(address, family=socket.AF_UNIX) as listener:
        command = [sys.executable, "-P", Path(__file__).with_name("fork_server.py"), str(listener.fileno())]
        stack.enter_context(subprocess.Popen(command, stdin=subprocess.PIPE, pass_fds=[listener.fileno()]))
    program.parent.mkdir()
    program.write_text(_CALLER.format(python=sys.executable, address=address))
    program.chmod(0o755)
    return program


def forked_path():
    """VENV_PATH, with that program first."""
    return f"{forked_program().parent}{os.pathsep}{VENV_PATH}"
