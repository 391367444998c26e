"""A board's folder, driven through the real `blackboard` command."""

import json
import os
import signal
import subprocess
import sys
import textwrap
from pathlib import Path

from .waiting import SECONDS, until

ROOT = Path(__file__).parents[2]
BLACKBOARD = [sys.executable, "-m", "blackboard"]


class Process:
    """A command in the background. Its output goes to files, so it never blocks on a pipe."""

    def __init__(self, command, cwd, env, logs):
        self._out, self._err = logs.with_suffix(".out"), logs.with_suffix(".err")
        with self._out.open("wb") as out, self._err.open("wb") as err:
            self.popen = subprocess.Popen(
                command, cwd=cwd, env=env, stdin=subprocess.DEVNULL, stdout=out, stderr=err
            )

    @property
    def stdout(self):
        return self._out.read_text(errors="replace")

    @property
    def stderr(self):
        return self._err.read_text(errors="replace")

    def says(self, text, times=1):
        """Wait until stderr holds this text."""

        def said():
            ended = self.popen.poll() is not None
            found = self.stderr.count(text) >= times
            assert found or not ended, f"it ended without saying {text!r}:\n{self.stderr}"
            return found

        until(said)
        return self

    def send(self, number):
        self.popen.send_signal(number)

    def wait(self):
        return self.popen.wait(SECONDS)

    def stop(self, how=signal.SIGTERM):
        self.send(how)
        return self.wait()

    def kill(self):
        return self.stop(signal.SIGKILL)


class Folder:
    def __init__(self, path, runs_with=BLACKBOARD, **env):
        self.path = path
        self._runs_with = runs_with
        self.env = env
        self.processes = []
        self._logs = path.with_name(f"{path.name}-logs")
        path.mkdir(parents=True, exist_ok=True)

    def write(self, name, content):
        path = self.path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else textwrap.dedent(content).encode())
        return path

    def append(self, name, text):
        self.write(name, (self.path / name).read_text() + textwrap.dedent(text))

    def run(self, *arguments, status=0, **env):
        """Run to the end, and hold it to an exit status (None for any). No command may show a traceback."""
        done = subprocess.run(
            [*self._runs_with, *map(str, arguments)],
            cwd=self.path,
            env=self.environment(env),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=SECONDS,
            check=False,
        )
        assert "Traceback" not in done.stderr, done.stderr
        assert status in (None, done.returncode), f"exit {done.returncode}\n{done.stdout}\n{done.stderr}"
        return done

    def json(self, *arguments, status=0, **env):
        return json.loads(self.run(*arguments, "--json", status=status, **env).stdout)

    def start(self, *arguments, program=BLACKBOARD, **env):
        self._logs.mkdir(exist_ok=True)
        logs = self._logs / f"{len(self.processes)}"
        self.processes.append(
            Process([*program, *map(str, arguments)], self.path, self.environment(env), logs)
        )
        return self.processes[-1]

    def environment(self, extra):
        return os.environ | self.env | extra

    def close(self):
        for process in self.processes:
            process.kill()
