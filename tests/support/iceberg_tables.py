"""Reaching a home's Iceberg tables as another program does."""

from pathlib import Path

from pyiceberg.catalog import load_catalog


def iceberg_table(db, name="t"):
    (location,) = [table["location"] for table in db.sql("SHOW TABLES").to_pylist() if table["name"] == name]
    catalog = load_catalog("bulkfence", uri=f"sqlite:///{db.home}/iceberg/catalog.db")
    return catalog.load_table(f"bulkfence.{Path(location).name}")
