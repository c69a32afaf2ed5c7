"""Puts a server some milliseconds away. It is a process of its own, and moves bytes without copying them."""

import fcntl
import os
import socket
import sys
import threading
import time
from contextlib import suppress

_PIPE_BYTES = 1 << 20
_METHODS = (b"GET ", b"PUT ", b"HEAD ", b"POST ", b"DELETE ")


def _pump(source, sink, before_each):
    out_of_pipe, into_pipe = os.pipe()
    with suppress(OSError):
        fcntl.fcntl(into_pipe, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)
    with suppress(OSError):
        while start := source.recv(2048, socket.MSG_PEEK):
            before_each(start)
            left = os.splice(source.fileno(), into_pipe, _PIPE_BYTES)
            while left:
                left -= os.splice(out_of_pipe, sink.fileno(), left)
    with suppress(OSError):
        sink.shutdown(socket.SHUT_WR)
    os.close(out_of_pipe)
    os.close(into_pipe)


def _serve(client, server_port, delay, log):
    """Whatever the client says after the server has spoken is delayed, so a `100 Continue` costs a round trip too."""
    is_clients_turn = threading.Event()
    is_clients_turn.set()

    def hold(start):
        if is_clients_turn.is_set():
            is_clients_turn.clear()
            if start.startswith(_METHODS):
                os.write(log, b"%.4f %s %s\n" % (time.time(), *start.split(b" ", 2)[:2]))
            time.sleep(delay)

    with client, socket.create_connection(("127.0.0.1", server_port)) as server:
        for end in (client, server):
            end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        replies = threading.Thread(target=_pump, args=(server, client, lambda _: is_clients_turn.set()))
        replies.start()
        _pump(client, server, hold)
        replies.join()


def main(port, server_port, delay, log_path):
    log = os.open(log_path, os.O_WRONLY | os.O_CREAT | os.O_APPEND)
    with socket.create_server(("127.0.0.1", int(port)), backlog=1024) as listener:
        while True:
            client, _ = listener.accept()
            threading.Thread(target=_serve, args=(client, int(server_port), float(delay), log), daemon=True).start()


if __name__ == "__main__":
    main(*sys.argv[1:])
