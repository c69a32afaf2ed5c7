"""Reading and writing a Delta log by hand, to stand in for writers that cannot be run here."""

import json

from deltalake import DeltaTable


def append_entry(location, actions):
    entry = location / "_delta_log" / f"{DeltaTable(location).version() + 1:020}.json"
    entry.write_text("".join(json.dumps(action, ensure_ascii=False) + "\n" for action in actions))


def read_entry(location, version, kind):
    """One version's actions of one kind."""
    actions = map(json.loads, (location / "_delta_log" / f"{version:020}.json").read_text().splitlines())
    return [action[kind] for action in actions if kind in action]
