"""The suppression list: the people who have been erased, and are to stay out of the lake."""

import hashlib
import os
import secrets
from collections import defaultdict
from collections.abc import Collection, Iterable
from contextlib import suppress
from functools import cached_property
from tempfile import NamedTemporaryFile
from uuid import uuid4

from msgspec.structs import replace

from lakehouse.errors import UsageError
from lakehouse.settings import Settings
from lakehouse.sources.identities import phrases_in, usual_spelling, words_of
from lakehouse.storage.io.local import sync_path
from lakehouse.storage.io.store import ObjectStore
from lakehouse.storage.metadata.checksums import read_record, with_checksum
from lakehouse.storage.records import Suppressed, Suppressions
from lakehouse.tables.project import Project

FOLDER = "_suppressed"
EXACT = ", as spelt"  # ends the scope of linked keys that are text, in which `007` is not `7`
_RESTORE = "Restore it from a backup, or delete it and erase those people again."


class SuppressionList:
    """Tells whose a value is by its keyed hash. The key is read only when a value is looked up."""

    def __init__(self, store: ObjectStore | None, settings: Settings) -> None:
        """Read a lake's list. With no store, start an empty one that cannot be saved."""
        self._store, self._settings, self._files = store, settings, dict[str, Suppressions]()
        if store:
            for name in store.json_names(FOLDER):
                self._files[name] = read_record(
                    store, f"{FOLDER}/{name}.json", Suppressions, _RESTORE
                )
        self._unsaved: list[Suppressed] = []
        self._by_identity, self._by_phrase = dict[str, str](), dict[str, str]()
        self._lengths: dict[str, set[int]] = defaultdict(set)  # in words, by scope
        for entry in (entry for file in self._files.values() for entry in file.entries):
            self._index(entry)

    def __len__(self) -> int:
        return len(self._by_identity)

    def kinds_of(self, names: Iterable[str]) -> set[str]:
        """Return the kinds of people that are kept out of a source that has had these names."""
        declared = {
            k for name in names for f in self._files.values() for k in f.kinds.get(name, ())
        }
        return declared & self._lengths.keys()

    def identity(self, scope: str, value: str) -> str:
        return self._hash(scope, value.strip() if scope.endswith(EXACT) else usual_spelling(value))

    def owner(self, scope: str, value: str) -> str | None:
        """Return the suppressed person that a value identifies, if it identifies one."""
        return (
            self._by_identity.get(self.identity(scope, value)) if scope in self._lengths else None
        )

    def mentioned(self, scopes: Iterable[str], text: str) -> str | None:
        """Return a suppressed person whose value is among some text's words, if there is one."""
        for scope in scopes:
            for length in self._lengths.get(scope, ()):
                for phrase in phrases_in(text, length):
                    if person := self._by_phrase.get(self._hash(scope, phrase)):
                        return person
        return None

    def add(self, scope: str, value: str, person: str | None = None) -> None:
        """Suppress a person's value, or with `person` a key that is linked to one, until `save`."""
        identity, words = self.identity(scope, value), words_of(usual_spelling(value))
        if identity not in self._by_identity and words:
            phrase = self._hash(scope, " ".join(words))
            self._unsaved.append(
                Suppressed(person or identity, scope, identity, phrase, len(words))
            )
            self._index(self._unsaved[-1])

    def save(self, project: Project) -> None:
        """Make what was added durable."""
        if self._unsaved:
            kinds = {n: tuple(s.subjects) for n, s in project.sources.items() if s.subjects}
            self._write(
                uuid4().hex, Suppressions(self._hash("key", ""), tuple(self._unsaved), kinds)
            )
            self._unsaved = []

    def lift(self, people: Collection[str]) -> int:
        """Remove the entries of some people, by their identities, and count those that had one."""
        listed = set(self._by_identity.values())
        for name, file in list(self._files.items()):
            kept = tuple(entry for entry in file.entries if entry.person not in people)
            if kept != file.entries:
                self._write(name, replace(file, entries=kept))
        return len(listed.intersection(people))

    def create_key(self) -> None:
        """Write a key to the home, unless the list has one already or a variable gives it."""
        path = self._settings.erasure_key_path
        if not (self._files or self._settings.erasure_key or path.exists()):
            path.parent.mkdir(parents=True, exist_ok=True)
            with NamedTemporaryFile("w", dir=path.parent) as file, suppress(FileExistsError):
                print(secrets.token_hex(32), file=file, flush=True)  # only its owner can read it
                os.fsync(file.fileno())
                os.link(file.name, path)
            sync_path(path.parent)

    def _write(self, name: str, file: Suppressions) -> None:
        assert self._store is not None
        self._store.write(f"{FOLDER}/{name}.json", with_checksum(file))
        self._store.sync()
        self._files[name] = file

    def _index(self, entry: Suppressed) -> None:
        self._by_identity[entry.identity] = self._by_phrase[entry.phrase] = entry.person
        self._lengths[entry.scope].add(entry.words)

    def _hash(self, scope: str, text: str) -> str:
        return _keyed_hash(self._key, scope, text)

    @cached_property
    def _key(self) -> bytes:
        path, given = self._settings.erasure_key_path, self._settings.erasure_key
        text = given.get_secret_value() if given else path.read_text() if path.exists() else ""
        key = hashlib.sha256(text.strip().encode()).digest()
        if any(file.key != _keyed_hash(key, "key", "") for file in self._files.values()):
            raise UsageError(
                "People have been erased from this lake, and the key that keeps them out is "
                f"{'wrong' if text else 'missing'}. Set LAKEHOUSE_ERASURE_KEY, or put it in {path}."
            )
        return key


def _keyed_hash(key: bytes, scope: str, text: str) -> str:
    message = f"{scope}\0{text}".encode(errors="surrogatepass")
    return hashlib.blake2b(message, key=key, digest_size=16).hexdigest()
