"""A process that imports once what a local node's workers need, and makes each worker as a copy of itself. Linux only."""

import ctypes
import gc
import os
import secrets
import signal
import socket
import struct
import sys
import traceback
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

_PR_SET_PDEATHSIG = 1


class ForkServer:
    """Make it while this process has one thread and no connections, since a fork would take over their state."""

    def __init__(self, preload: Callable[[], None], work: Callable[[list[str]], None]) -> None:
        """`preload` runs once in the server, and must leave no thread, open file or state that is one process's own.

        `work` runs in each copy, with the words that stand_in.py sent to ask for it.
        """
        self.name = f"bulkfence-{secrets.token_hex(16)}"
        """Of its socket, in the abstract namespace, which leaves no file behind."""
        with socket.socket(socket.AF_UNIX) as listener:
            listener.bind("\0" + self.name)
            listener.listen(socket.SOMAXCONN)
            self._pid = _fork()
            if self._pid == 0:
                _exit_after(lambda: work(_serve(listener, preload)))

    def poll(self) -> int | None:
        """As `Popen.poll`: None while it runs."""
        ended, status = os.waitpid(self._pid, os.WNOHANG)
        return status if ended else None


def end_with(parent: int) -> None:
    """Have the kernel kill this process when its parent ends, however that happens."""
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL, 0, 0, 0)
    if os.getppid() != parent:
        os._exit(1)


def _fork() -> int:
    parent, child = os.getpid(), os.fork()
    if child == 0:
        end_with(parent)
    return child


def _serve(listener: socket.socket, preload: Callable[[], None]) -> list[str]:
    """Returns only in a copy, with the words that it was asked for with."""
    with open(os.devnull, "r+") as nowhere:
        os.dup2(nowhere.fileno(), 0)
        os.dup2(nowhere.fileno(), 1)
    gc.disable()
    preload()
    gc.freeze()  # or a collection in a copy would write to all of these pages, and so have to copy them
    gc.enable()
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # leaves no zombies
    while True:
        with listener.accept()[0] as caller:
            if _user_of(caller) == os.geteuid() and _fork() == 0:
                listener.close()
                _become_a_worker()
                with caller.makefile("rb") as words:
                    return os.fsdecode(words.read()).split("\0")


def _become_a_worker() -> None:
    """Make a copy like a process that Ray has started anew."""
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    os.setpgid(0, 0)  # Ray kills a worker's whole group when the worker ends
    with suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("1000")  # a machine that is out of memory kills workers first
    if numpy_random := sys.modules.get("numpy.random"):
        numpy_random.seed()  # Python's own generator does this by itself


def _user_of(caller: socket.socket) -> int:
    """Any user can connect to an abstract socket."""
    credentials = struct.Struct("iII")
    _, user, _ = credentials.unpack(caller.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, credentials.size))
    return int(user)


def _exit_after(run: Callable[[], None]) -> NoReturn:
    """A fork must never return into the code that made it."""
    status = 1
    try:
        run()
        status = 0
    except SystemExit as leaving:
        status = int(bool(leaving.code))
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(status)
