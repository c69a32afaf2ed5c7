"""Says what is wrong with a file whose rejects are not going to be published."""

from dataclasses import dataclass

import pyarrow.compute as pc

from bulkfence.errors import WorkLost
from bulkfence.work.request import Context
from bulkfence.work.work_files import read_checked


@dataclass(frozen=True)
class ExplainFirstReject:
    """The request that gives the message of one source's first reject among a split's."""

    urls: list[str]
    source: int

    def describe(self) -> str:
        return "reading a load's rejects"

    def run(self, context: Context) -> str:
        for url in self.urls:
            rejects = read_checked(context.storage, url)
            row = pc.index(rejects["source"], self.source).as_py()
            if row >= 0:
                return str(rejects["message"][row].as_py())
        raise WorkLost("The rejects that a split has counted are not in its files.")
