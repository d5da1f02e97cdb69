"""A study's one file: an SQLite database that holds its design, its batches and every rating."""

import contextlib
import json
import pathlib
import sqlite3
from collections.abc import Iterator, Sequence

from red_jax import errors
from red_jax.apps.rating.design import Design, Item
from red_jax.config import settings
from red_jax.corpora import studies
from red_jax.system import permissions, storage

FILE, FORMAT = studies.FILE, studies.FORMAT
CONSENT = pathlib.Path(__file__).with_name("consent.txt")
_SCHEMA = pathlib.Path(__file__).with_name("schema.sql")
_UPGRADES = {old: _SCHEMA.with_name(f"upgrade_{old}.sql") for old in range(1, FORMAT)}
_SECONDS_TO_WAIT = 60  # For another connection's transaction.


class Study:
    """An existing study, upgraded to this format. Many threads and processes may use it at once."""

    def __init__(self, folder: pathlib.Path) -> None:
        self.folder = folder
        path = folder / FILE
        if not path.is_file():
            raise errors.UserError(
                f"There is no study in {folder}. Make one with `python -m red_jax.rate create`."
            )
        permissions.close(folder)
        try:
            self._upgrade()
            with self.transaction(writes=False) as database:
                storage.check_version(str(path), _version(database), FORMAT)
                design, self.consent, self.id = database.execute("SELECT * FROM study").fetchone()
                (dialogues,) = database.execute("SELECT count(*) FROM dialogues").fetchone()
        except sqlite3.DatabaseError as error:
            problem = "is damaged, is read-only, or is not a study"
            raise errors.UserError(f"{path} {problem}: {error}.") from None
        self.design = settings.parse(Design, json.loads(design)).limited_to(dialogues)

    @contextlib.contextmanager
    def transaction(self, *, writes: bool = True) -> Iterator[sqlite3.Connection]:
        """Yields a connection in a transaction, which is committed to disk or rolled back."""
        address = f"{(self.folder / FILE).absolute().as_uri()}?mode=rw"  # Never makes a new file.
        database = sqlite3.connect(address, _SECONDS_TO_WAIT, isolation_level=None, uri=True)
        with contextlib.closing(database), database:
            database.row_factory = sqlite3.Row
            database.execute("PRAGMA synchronous = EXTRA")
            # A writer takes the lock before it reads, so two raters cannot take the same slot.
            database.execute("BEGIN IMMEDIATE" if writes else "BEGIN")
            yield database

    def _upgrade(self) -> None:
        with self.transaction(writes=False) as database:
            if _version(database) not in _UPGRADES:
                return
        with self.transaction() as database:
            while script := _UPGRADES.get(_version(database)):  # Another process may be first.
                # `executescript` would commit the transaction before it began.
                for statement in script.read_text("utf-8").split(";"):
                    database.execute(statement)


def create(
    folder: pathlib.Path, design: Design, batches: Sequence[Sequence[Item]], consent: str
) -> Study:
    """Writes a new study atomically."""

    def refuse_existing() -> None:
        if (folder / FILE).exists():
            raise errors.UserError(f"{folder} already holds a study. Name another --study.")

    refuse_existing()
    try:
        with (
            storage.atomic_replace(folder / FILE, refuse_existing) as partial,
            contextlib.closing(sqlite3.connect(partial)) as database,
            database,
        ):
            permissions.close(partial)  # SQLite gives its journal the same mode.
            database.executescript(f"PRAGMA user_version = {FORMAT};" + _SCHEMA.read_text("utf-8"))
            database.execute(
                "INSERT INTO study VALUES (?, ?, hex(randomblob(8)))",
                (design.model_dump_json(), consent),
            )
            for number, batch in enumerate(batches, start=1):
                for item in batch:
                    _insert(database, number, item)
    except sqlite3.Error as error:
        raise errors.UserError(f"Cannot write a study in {folder}: {error}.") from None
    return Study(folder)


def _version(database: sqlite3.Connection) -> int:
    return database.execute("PRAGMA user_version").fetchone()[0]


def _insert(database: sqlite3.Connection, batch: int, item: Item) -> None:
    prompt = item.prompt
    context = [turn.text for turn in prompt.context]
    roles = [turn.role for turn in prompt.context]
    dialogue = database.execute(
        "INSERT INTO dialogues VALUES (NULL, ?, ?, ?, ?, ?)",
        (batch, prompt.id, json.dumps(context), json.dumps(roles), prompt.situation),
    ).lastrowid
    database.executemany(
        "INSERT INTO cards VALUES (NULL, ?, ?, ?, ?)",
        [(dialogue, card.text, json.dumps(card.systems), card.is_check) for card in item.cards],
    )
