"""The manual against the product."""

import json
import re
import runpy
from pathlib import Path

import pytest

from bulkfence.load.job.job_file import Job
from bulkfence.metrics import Metrics
from bulkfence.tables.faults import Fault

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def test_the_job_schema_is_the_models():
    written = json.loads((ROOT / "docs" / "job.schema.json").read_text())
    assert written == Job.model_json_schema(), "Run this file with Python, to write it anew."


def test_the_chart_is_the_tables():
    assert (ROOT / "docs/performance.svg").read_text() == runpy.run_path(str(ROOT / "benchmarks/chart.py"))["drawn"]()


def test_every_fault_and_metric_is_documented():
    manual = "\n".join(page.read_text() for page in PAGES)
    metrics = [family.name for family in Metrics().registry.collect() if family.name.startswith("bulkfence_")]
    assert metrics
    assert [name for name in [*Fault.__members__, *metrics] if name not in manual] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).replace(" ", "-").lower() for heading in headings]


if __name__ == "__main__":
    (ROOT / "docs" / "job.schema.json").write_text(json.dumps(Job.model_json_schema(), indent=1) + "\n")
