"""One table's entry in an Iceberg catalog, and the access to its files that comes with it."""

import functools
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from urllib.parse import quote

import pydantic
from pyiceberg import exceptions
from pyiceberg.catalog import Catalog, load_catalog
from pyiceberg.io import load_file_io
from pyiceberg.table import Table as IcebergTable

from bulkfence.errors import Error, Refused
from bulkfence.ledger.home import Home
from bulkfence.storage import is_local
from bulkfence.targets.iceberg import internals
from bulkfence.targets.iceberg.storage import (
    Properties,
    for_pyiceberg,
    grant_of,
    require_no_encryption,
    require_reachable,
    s3_settings,
    url_of,
)

_SECRET_OPTION = re.compile(r"(token|credential|secret|secret-access-key|password)$|^header\.", re.IGNORECASE)


class CatalogEntry:
    def __init__(self, home: Home, catalog_name: str | None, name: str) -> None:
        """Without a name, the catalog is the home's own."""
        self._home, self._catalog_name, self.name = home, catalog_name, name
        self._grant_name = f"{catalog_name}:{name}"
        self._configured: Properties = {}
        """The catalog's properties, without what the user's variables add."""

    @functools.cached_property
    def catalog(self) -> Catalog:
        home = self._home
        if self._catalog_name is None:
            home.store.write(f"{home.url}/iceberg/.keep", b"")
            catalog = load_catalog("bulkfence", type="sql", uri=f"sqlite:///{quote(home.url)}/iceberg/catalog.db")
        else:
            catalog = load_catalog(self._catalog_name)
        self._configured = dict(catalog.properties)
        internals.keep_last_metadata(catalog)
        if not internals.keep_storage_credentials(catalog):  # any other kind reads and writes metadata files itself
            settings = s3_settings([self._configured], home.storage.s3_settings)
            catalog.properties = for_pyiceberg(self._configured, settings)
        return catalog

    def load(self) -> IcebergTable:
        """The table as it is now. From here on, the home's storage reaches its files as the catalog says."""
        storage = self._home.storage
        with self.as_our_errors():
            table = self.catalog.load_table(self.name)
            if is_local(url_of(table.location())):
                return table
            vended = internals.storage_credentials(table)
            grant = grant_of(
                table.location(), self._layers(table), vended or {}, storage.s3_settings, is_vended=vended is not None
            )
            storage.grants.give(self._grant_name, grant, renew=self.load)
            require_reachable(self.name, [*(vended or {}).values(), *self._layers(table)])
            settings = grant.settings_for(url_of(table.metadata_location))
            table.io = load_file_io(for_pyiceberg(table.io.properties, settings), table.metadata_location)
        return table

    def reach(self, urls: Iterable[str]) -> None:
        """Files that were added from elsewhere are the table's too."""
        self._home.storage.grants.extend(self._grant_name, urls)

    def require_writable(self, table: IcebergTable) -> None:
        if not is_local(url_of(table.location())):
            vended = internals.storage_credentials(table) or {}
            require_no_encryption(self.name, [*vended.values(), *self._layers(table)])

    def _layers(self, table: IcebergTable) -> list[Properties]:
        """Where settings come from, in PyIceberg's order of precedence."""
        return [table.config, table.properties, self._configured]

    @contextmanager
    def as_our_errors(self) -> Iterator[None]:
        try:
            with self._hiding_secrets():
                yield
        except exceptions.NoSuchTableError:
            raise Refused(
                f"The Iceberg catalog has no table {self.name}. Check the LOCATION, or list columns to create it."
            ) from None
        except (Error, OSError, exceptions.CommitFailedException):
            raise
        except pydantic.ValidationError as error:  # its own text quotes the input, which may have keys in it
            problems = (f"{'.'.join(map(str, found['loc']))}: {found['msg']}" for found in error.errors())
            raise Refused(f"Iceberg table {self.name}: {'; '.join(problems)}") from None
        except (ValueError, exceptions.ValidationError) as error:
            raise Refused(self._home.storage.redact(f"Iceberg table {self.name}: {error}")) from None
        except Exception as error:  # each kind of catalog has exceptions of its own
            raise OSError(0, f"{type(error).__name__}: {error}", self.name) from error

    @contextmanager
    def _hiding_secrets(self) -> Iterator[None]:
        """An HTTP library quotes a header that it refuses, such as a token with a line break after it."""
        try:
            yield
        except (ValueError, OSError) as error:
            if isinstance(error, Error | pydantic.ValidationError) or self._catalog_name is None:
                raise
            for option, word in _secret_words(internals.configuration_of(self._catalog_name)):
                if word in str(error) and "header" in str(error).lower():
                    raise Refused(
                        f"The {option} of the Iceberg catalog {self._catalog_name} cannot be sent. "
                        "Look for a line break or a space around it."
                    ) from None
            raise


def _secret_words(properties: Properties) -> Iterator[tuple[str, str]]:
    for option, value in properties.items():
        if isinstance(value, Mapping):
            yield from _secret_words(value)
        elif _SECRET_OPTION.search(option):
            yield from ((option, word) for word in str(value).split())
