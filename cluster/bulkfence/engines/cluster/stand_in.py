"""What a local node starts in place of Ray's own Python processes, each of which would spend 0.3 s on imports.

    stand_in.py worker SOCKET COMMAND...   has the fork server make the worker
    stand_in.py agent PORT COMMAND...      becomes the agent when something first connects to its port
    stand_in.py idle COMMAND...            only lives, since a node ends with any of its agents

It runs without site-packages, and uses `_socket` because importing `socket` would double its time.
"""

import _socket
import os
import select
import sys


def _worker(name: str, *command: str) -> None:
    if any(word.startswith("--serialized-runtime-env-context") for word in command):
        os.execv(command[0], command)  # it has variables or packages of its own
    server = _socket.socket(_socket.AF_UNIX)
    server.connect("\0" + name)
    server.sendall(b"\0".join(os.fsencode(word) for word in command if word.startswith("--")))


def _agent(port: str, *command: str) -> None:
    listener = _socket.socket()
    listener.setsockopt(_socket.SOL_SOCKET, _socket.SO_REUSEADDR, 1)
    listener.bind(("127.0.0.1", int(port)))
    listener.listen()
    _wait(listener)
    os.execv(command[0], command)  # this drops the connection, and Ray tries again until the agent answers


def _wait(*listeners: _socket.socket) -> None:
    """Wait for a connection, or exit when the node has ended."""
    while not select.select(listeners, [], [], 1)[0]:
        if os.getppid() != int(os.environ["RAY_RAYLET_PID"]):
            sys.exit()


if __name__ == "__main__":
    match sys.argv[1:]:
        case "worker", *words:
            _worker(*words)
        case "agent", *words:
            _agent(*words)
        case _:
            _wait()
