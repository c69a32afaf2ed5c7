"""The manual against the product."""

import re
import runpy
from pathlib import Path

import pytest

from bulkfence.cli.main import bulkfence
from bulkfence.metrics import Metrics
from bulkfence.tables.faults import Fault

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def test_what_is_derived_from_the_options_is_current():
    for path, text in runpy.run_path(str(ROOT / "docs/generate.py"))["files"]().items():
        assert path.read_text() == text, "Run docs/generate.py"


def test_every_command_is_in_the_manual():
    manual = "\n".join(page.read_text() for page in PAGES)
    assert [name for name in bulkfence.commands if f"bulkfence {name}" not in manual] == []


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
