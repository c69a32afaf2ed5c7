"""A SerDe in a module of its own, so that engines need not import the peers."""

import bulkfence


class Pairs(bulkfence.SerDe):
    def deserialize(self, record: bytes) -> dict:
        return dict(pair.split("=", 1) for pair in record.decode().split())
