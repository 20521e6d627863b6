"""Fetching the schemas of a topic's messages, from a file or from a Confluent schema registry."""

import os
from functools import cache
from pathlib import Path
from typing import Any
from urllib.parse import quote

import polars as pl
import requests

from lakehouse.errors import OutageError, UsageError, one_line
from lakehouse.sources.formats.avro import parsed_schema
from lakehouse.sources.formats.messages import DECLARED, HEADER_BYTES, StoredSchema
from lakehouse.tables.logs import Kafka
from lakehouse.tables.source import Source

_SECONDS = 10
_NOT_FOUND = (40401, 40402, 40403)  # a subject, a version and a schema


class Schemas:
    """Tells each message's schema, and gathers in `found` all that have been used."""

    def __init__(self, source: Source, kafka: Kafka) -> None:
        self._name, self._kafka, self._format = source.name, kafka, source.format
        self.found: dict[str, StoredSchema] = {}
        self._url = os.getenv(kafka.registry_env or "", "").rstrip("/")
        if kafka.registry_env and not self._url.startswith(("http://", "https://")):
            problem = f"{self._name}: set {kafka.registry_env} to the schema registry's URL."
            raise UsageError(problem, table=self._name)

    def ids_of(self, values: pl.Series) -> pl.Series:
        """Return the id of each message's schema: null for plain JSON, and "" if it lacks one."""
        if self._kafka.schema and DECLARED not in self.found:
            self.found[DECLARED] = self.declared()
        if self._kafka.schema and not self._url:
            return pl.repeat(DECLARED, len(values), dtype=pl.String, eager=True)
        is_framed = values.bin.starts_with(b"\0") & (values.bin.size() >= HEADER_BYTES)
        unframed = "" if self._format in ("avro", "protobuf") else None
        number = values.bin.slice(1, 4).bin.reinterpret(dtype=pl.UInt32, endianness="big")
        ids = pl.select(
            pl.when(is_framed).then(number.cast(pl.String)).otherwise(pl.lit(unframed, pl.String))
        ).to_series()
        for id_ in {*ids.unique().drop_nulls()} - {"", *self.found}:
            # With no registry, the bytes after the id can only be JSON.
            schema = self._registered(id_) if self._url else StoredSchema("json")
            if schema:
                self.found[id_] = schema
        return ids

    def declared(self) -> StoredSchema:
        """Return the schema in the declared file. Raises UsageError if it is faulty."""
        path = Path(str(self._kafka.schema))
        try:
            return _from_file(path, path.read_bytes(), self._format == "avro", self._kafka.message)
        except Exception as error:  # each library has its own
            problem = f"{self._name}: the schema {path} cannot be used: {one_line(error)}"
            raise UsageError(problem, table=self._name) from error

    def probe(self) -> None:
        if self._kafka.schema:
            self.declared()
        if self._url:
            self._get("subjects")

    def _registered(self, id_: str) -> StoredSchema | None:
        if (found := self._get(f"schemas/ids/{id_}")) is None:
            return None
        kind = found.get("schemaType", "AVRO")
        texts = self._references(found)
        if kind == "PROTOBUF":
            return StoredSchema("protobuf", [self._compiled(id_, texts, found["schema"])])
        if kind == "AVRO":
            return StoredSchema("avro", [*texts.values(), found["schema"]])
        return StoredSchema("json")

    def _references(self, schema: Any) -> dict[str, str]:
        """Return the text of each schema that one refers to, after those that it does in turn."""
        texts: dict[str, str] = {}
        for each in schema.get("references") or ():
            found = self._get(f"subjects/{quote(each['subject'], '')}/versions/{each['version']}")
            if found is None:
                raise OutageError(self._name, f"its registry lacks the subject {each['subject']}.")
            texts |= self._references(found) | {each["name"]: found["schema"]}
        return texts

    def _compiled(self, id_: str, texts: dict[str, str], main: str) -> str:
        try:
            return _compiled(tuple(texts.items()), main)
        except ValueError as error:
            raise OutageError(self._name, f"the schema {id_} does not compile: {error}") from None

    def _get(self, path: str) -> Any:
        """Return the registry's answer, or None if it says that it has no such thing."""
        try:
            answer = requests.get(f"{self._url}/{path}", timeout=_SECONDS)
            # Any other 404 may be a wrong address, for which no message must be rejected.
            if answer.status_code == 404 and answer.json().get("error_code") in _NOT_FOUND:
                return None
            answer.raise_for_status()
            return answer.json()
        except requests.RequestException as error:  # its text has the URL, which may have a login
            status = getattr(error.response, "status_code", None) or type(error).__name__
            problem = (
                f"the schema registry in {self._kafka.registry_env} does not answer ({status})."
            )
            raise OutageError(self._name, problem) from None


@cache
def _from_file(path: Path, content: bytes, is_avro: bool, message: str | None) -> StoredSchema:
    if is_avro:
        texts = [content.decode("utf-8-sig")]
        parsed_schema(texts)  # raises if it is faulty
        return StoredSchema("avro", texts)
    from lakehouse.sources.formats.protobuf import compile_file, message_type

    compiled = compile_file(path.absolute())
    message_type(compiled, message or (0,))  # raises if it has no such message
    return StoredSchema("protobuf", [compiled], message)


@cache
def _compiled(texts: tuple[tuple[str, str], ...], main: str) -> str:
    from lakehouse.sources.formats.protobuf import compile_texts

    return compile_texts(dict(texts), main)
