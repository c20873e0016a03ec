"""Changing several of a store's files so that, whatever is killed, all the changes are made or none.

New files are staged first. Storing the list of steps commits them, and whoever finds that list takes the steps again.
Only the owner of the head of `layout.REMOVAL` may use this.
"""

import uuid
from contextlib import AbstractContextManager
from enum import StrEnum, auto
from pathlib import Path

import msgspec

from crawl_pipeline.storage.formats import Versioned, decode_checked, encode_checked
from crawl_pipeline.storage.store.base import Store, StoredFile, Writer
from crawl_pipeline.storage.wave import layout

_STAGED = f"{layout.work(layout.REMOVAL)}/staged"
_COMMITTED = f"{layout.work(layout.REMOVAL)}/committed.json"


class _Action(StrEnum):
    REPLACE = auto()
    DELETE = auto()
    DELETE_FOLDER = auto()


class _Operation(msgspec.Struct):
    action: _Action
    key: str
    staged: str = ""


class _Committed(Versioned):
    operations: list[_Operation]


class Transaction:
    """Changes that are made in the order given, once they are committed. A reader sees each file old or new."""

    def __init__(self, store: Store) -> None:
        self.store, self._folder = store, f"{_STAGED}/{uuid.uuid4().hex}"
        self._operations: list[_Operation] = []

    def put(self, key: str, data: bytes) -> None:
        self.store.put(self._stage(key), data)

    def put_file(self, key: str, path: Path) -> StoredFile:
        """Stages a local file. Until the commit it can be read under the key of the result."""
        return self.store.put_listed(self._stage(key), path)

    def writer(self, key: str) -> AbstractContextManager[Writer]:
        return self.store.writer(self._stage(key))

    def delete(self, key: str) -> None:
        self._operations.append(_Operation(_Action.DELETE, key))

    def delete_folder(self, folder: str) -> None:
        self._operations.append(_Operation(_Action.DELETE_FOLDER, folder))

    def commit(self) -> None:
        self.store.put(_COMMITTED, encode_checked(_Committed(self._operations)))
        finish_transaction(self.store)

    def _stage(self, key: str) -> str:
        self._operations.append(_Operation(_Action.REPLACE, key, staged := f"{self._folder}/{len(self._operations)}"))
        return staged


def finish_transaction(store: Store) -> None:
    """Makes the changes that have been committed, if there are any, and drops those that have not."""
    if data := store.get(_COMMITTED):
        for operation in decode_checked(data, _Committed, store.location(_COMMITTED)).operations:
            match operation.action:
                case _Action.REPLACE:
                    store.drop_unfinished(operation.key.rpartition("/")[0])
                    store.copy(operation.staged, operation.key)
                case _Action.DELETE:
                    store.delete([operation.key])
                case _Action.DELETE_FOLDER:
                    store.delete_prefix(operation.key)
        store.delete([_COMMITTED])
    store.delete_prefix(_STAGED)
