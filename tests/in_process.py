"""Run a command in the test's process, which saves starting Python."""

import io
from contextlib import redirect_stderr, redirect_stdout
from subprocess import CompletedProcess

from coinclusters.cli.main import run_command_line


def call_command(home, *arguments):
    """Return the exit status and output of a command that starts no flow.

    An exception that the command would print as a traceback is raised.
    """
    streams = [io.TextIOWrapper(io.BytesIO(), "utf-8", write_through=True) for _ in range(2)]
    arguments = ["--home", str(home.directory), *map(str, arguments)]
    exit_status = 0
    with redirect_stdout(streams[0]), redirect_stderr(streams[1]):
        try:
            run_command_line(arguments)
        except SystemExit as error:
            exit_status = error.code
    stdout, stderr = (stream.buffer.getvalue().decode() for stream in streams)
    return CompletedProcess(arguments, exit_status, stdout, stderr)
