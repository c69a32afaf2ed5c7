"""SerDes that really allocate, crash and hang. Each line of their files says what to do."""

import ctypes
import os
import re
import time

import bulkfence


class Rogue(bulkfence.SerDe):
    def deserialize(self, record):
        order, _, argument = record.decode().partition(" ")
        if order == "once":  # argument: a file to remember it by, then the order
            marker, _, order = argument.partition(" ")
            if os.path.exists(marker):
                return {"id": 0}
            open(marker, "w").close()
        if order == "allocate":
            hoard = []
            while True:
                hoard.append(b"x" * (32 << 20))
        if order == "crash":
            ctypes.string_at(0)
        if order == "hang":
            time.sleep(3600)
        if order == "spin":  # without ever letting go of the interpreter
            re.match(r"(a+)+$", "a" * 64 + "b")
        if order == "sleep":
            time.sleep(float(argument))
        if order == "wait":
            open(f"{argument}.waiting", "w").close()
            while not os.path.exists(argument):
                time.sleep(0.01)
        return {"id": int(order) if order.isdigit() else 0}


class Hoarder(bulkfence.SerDe):
    """Makes each row far larger than its line, so that a whole batch does not fit an engine but a small one does."""

    def deserialize(self, record):
        return {"id": record, "ballast": bytes(200_000) + record}
