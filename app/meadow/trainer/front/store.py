"""Keeps each example's features in an SQLite file, which several trainers may use at once.

No method raises when the file or the disk fails. What cannot be read is computed again, and `problem` says why.
"""

import logging
import re
import shutil
import sqlite3
import time
import zlib
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Dict, Iterator, List, Optional, Sequence

from meadow.trainer.front.base import NotCacheable
from meadow.trainer.front.options import RAISE_LIMIT

log = logging.getLogger(__name__)

FILE = "features-1.sqlite"  # another layout gets another name
KEPT_RUNS = 5  # features that none of the last runs has used are removed
KEPT_FREE = 500 << 20  # bytes of the disk, for the data and the models
WRITE_AFTER_SECONDS, WRITE_AFTER_BYTES = 2, 2 << 20  # so a trainer that is killed loses little work
LOCK_SECONDS = 10
AT_ONCE = 256  # examples in one statement or deletion
NO_DAMAGE = re.compile(
    "database is locked|database or disk is full|disk I/O|unable to open|attempt to write a readonly"
)
SETTINGS = "PRAGMA cache_size = -512; PRAGMA secure_delete = OFF; PRAGMA synchronous = NORMAL"
# An example's last use has a table of its own, or noting it would rewrite the features.
TABLES = """
    PRAGMA page_size = 16384; PRAGMA auto_vacuum = FULL;
    BEGIN IMMEDIATE;
    CREATE TABLE IF NOT EXISTS features (key BLOB PRIMARY KEY, checksum INTEGER, content BLOB);
    CREATE TABLE IF NOT EXISTS uses (key BLOB PRIMARY KEY, front BLOB, run INTEGER) WITHOUT ROWID;
    CREATE TABLE IF NOT EXISTS runs (number INTEGER PRIMARY KEY, name TEXT UNIQUE);
    COMMIT
"""


class Store:
    def __init__(self, folder: Path, limit: int, front: bytes, run: str) -> None:
        """`limit` is the file's largest size in bytes."""
        self._path, self._limit, self._front, self._run = folder / FILE, limit, front[:8], run
        self._connection: Optional[sqlite3.Connection] = None
        self._number = 0  # of the run
        self._new: Dict[bytes, bytes] = {}
        self._used: List[bytes] = []
        self._new_bytes, self._written_at = 0, time.monotonic()
        self._has_failed = False
        self.problem: Optional[NotCacheable] = None

    def read(self, keys: Sequence[bytes]) -> Dict[bytes, bytes]:
        """Return the features that are stored and intact, by key."""
        found = {key: self._new[key] for key in keys if key in self._new}
        if not self._has_failed:
            with self._surviving_failure():
                for start in range(0, len(keys), AT_ONCE):
                    some = keys[start : start + AT_ONCE]
                    query = f"SELECT key, checksum, content FROM features WHERE key IN ({','.join('?' * len(some))})"
                    for key, checksum, content in self._open().execute(query, some).fetchall():
                        if key in some and isinstance(content, bytes) and checksum == _checksum(key, content):
                            found[key] = content
        return found

    def note_use(self, keys: Sequence[bytes]) -> None:
        """Keep these stored examples for KEPT_RUNS more runs."""
        self._used += keys
        if len(self._used) > 64 * AT_ONCE:
            self._write()

    def add(self, key: bytes, content: bytes) -> None:
        if self.problem is None:
            self._new[key] = content
            self._new_bytes += len(content)
            if self._new_bytes > WRITE_AFTER_BYTES or time.monotonic() - self._written_at > WRITE_AFTER_SECONDS:
                self._write()

    def close(self) -> None:
        self._write()
        self._disconnect()

    def _open(self) -> sqlite3.Connection:
        if self._connection is None:
            self._path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._connection = database = sqlite3.connect(str(self._path), LOCK_SECONDS)
            _execute_each(database, SETTINGS)
            if not database.execute("SELECT name FROM sqlite_master").fetchall():
                _execute_each(database, TABLES)
            numbered = "SELECT number FROM runs WHERE name = ?", [self._run]
            is_new = not database.execute(*numbered).fetchall()
            if is_new:
                with database:
                    database.execute("INSERT OR IGNORE INTO runs (name) VALUES (?)", [self._run])
            self._number = database.execute(*numbered).fetchall()[0][0]
            while is_new and self._remove("run < ?", self._number - KEPT_RUNS):
                pass
            while is_new and self._path.stat().st_size > self._limit and self._remove("run != ?", self._number):
                pass  # the limit has been lowered
        return self._connection

    def _write(self) -> None:
        new, used, size = self._new, self._used, self._new_bytes
        self._new, self._used, self._new_bytes, self._written_at = {}, [], 0, time.monotonic()
        if self._has_failed or not (new or used):
            return
        with self._surviving_failure():
            database, use = self._open(), "INSERT OR REPLACE INTO uses VALUES (?, ?, ?)"
            with database:  # first, so that making room spares them
                database.executemany(use, [(key, self._front, self._number) for key in used])
            if new and self._make_room(size):
                with database:
                    database.executemany(use, [(key, self._front, self._number) for key in new])
                    rows = [(key, _checksum(key, content), content) for key, content in new.items()]
                    database.executemany("INSERT OR REPLACE INTO features VALUES (?, ?, ?)", rows)

    def _make_room(self, size: int) -> bool:
        """Remove what this run has not used until `size` more bytes fit. Return whether they do."""
        while True:
            if self._path.stat().st_size + size > self._limit:
                hint = f"{RAISE_LIMIT}, or end the frozen layers with pooling."
                lack = NotCacheable(f"the cache has reached its limit of {self._limit / 2**20:g} MB", hint)
            elif shutil.disk_usage(str(self._path.parent)).free - size < KEPT_FREE:
                lack = NotCacheable(f"the disk has less than {KEPT_FREE >> 20} MB free", "Free some space there.")
            else:
                return True
            if not self._remove("run != ?", self._number):
                self.problem = lack
                return False

    def _remove(self, condition: str, run: int) -> bool:
        """Remove some examples that meet the condition, other fronts' and the oldest first. Return whether any do."""
        database = self._open()
        query = f"SELECT key FROM uses WHERE {condition} ORDER BY front = ?, run LIMIT {AT_ONCE}"
        keys = database.execute(query, [run, self._front]).fetchall()
        with database:
            database.executemany("DELETE FROM features WHERE key = ?", keys)
            removed = database.executemany("DELETE FROM uses WHERE key = ?", keys).rowcount
        return removed > 0

    @contextmanager
    def _surviving_failure(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError, UnicodeError, LookupError, TypeError) as error:  # damage gives any of these
            log.warning("cannot use %s: %s", self._path, error)
            self._disconnect()
            if not (isinstance(error, OSError) or NO_DAMAGE.match(str(error))):  # start a new file
                self._has_failed = not self._discard()
            elif "full" in str(error) and self._number:  # what is stored can still be read
                self.problem = NotCacheable("the disk is full", "Free some space there.")
            else:
                self._has_failed = True
            if self._has_failed and "locked" not in str(error):  # another trainer holds a lock only for a while
                reason = getattr(error, "strerror", None) or error
                hint = "Check that the disk has room, and can be written."
                self.problem = NotCacheable(f"the cache's file cannot be used: {reason}", hint)

    def _discard(self) -> bool:
        with suppress(OSError):
            for path in self._path.parent.glob(FILE + "*"):  # with its journal
                path.unlink()
        return not self._path.exists()

    def _disconnect(self) -> None:
        if self._connection is not None:
            with suppress(sqlite3.Error):
                self._connection.close()
        self._connection = None


def _execute_each(database: sqlite3.Connection, script: str) -> None:
    """On Python 3.6, `executescript` fails if another trainer creates the tables meanwhile. `execute` tries again."""
    for statement in script.split(";"):
        database.execute(statement)


def _checksum(key: bytes, content: bytes) -> int:
    """Cover the key too, so that a damaged index cannot give an example the features of another."""
    return zlib.crc32(content, zlib.crc32(key))
