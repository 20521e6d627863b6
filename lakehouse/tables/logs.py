"""The logs that a source can read: a Kafka topic, a database's changes, or a dlt source."""

import re
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from pathlib import Path

from lakehouse.errors import DeclarationError
from lakehouse.tables.faults import caller, checks_declaration
from lakehouse.tables.names import check_database_name


@dataclass(frozen=True, kw_only=True)
class Kafka:
    """A topic, from its first message.

    Args:
        servers_env: The name of the environment variable that holds the bootstrap servers. Other
            client settings have its name before theirs, as in KAFKA__SASL_PASSWORD.
        topic: Its name.
        schema: An .avsc or .proto file, starting from the folder of the file that declares this.
        message: For a .proto file: the message's name. By default, the first.
        registry_env: The name of the variable that holds a Confluent schema registry's URL.
    """

    servers_env: str
    topic: str
    schema: str | None = None
    message: str | None = None
    registry_env: str | None = None

    @checks_declaration
    def __post_init__(self) -> None:
        check_variable("Kafka", "servers_env", self.servers_env)
        if self.registry_env:
            check_variable("Kafka", "registry_env", self.registry_env)
        if not re.fullmatch(r"[\w.-]{1,249}", str(self.topic), re.ASCII):
            problem = "topic is one topic's name, in letters, digits and . _ -"
            raise DeclarationError("Kafka", problem, value=self.topic)
        if self.schema is not None:
            object.__setattr__(self, "schema", str(Path(caller().file).parent / self.schema))
        if self.message and not str(self.schema).endswith(".proto"):
            raise DeclarationError("Kafka", "message= is for a .proto file. Give that as schema=.")


@dataclass(frozen=True, kw_only=True)
class Changes:
    """A table in PostgreSQL, MariaDB or MySQL: a copy of it, and then each change.

    Args:
        url_env: The name of the environment variable that holds the database's URL. The sources
            that share it are read together, so that no release has part of a transaction.
        table: With its schema, if it needs one.
        publication: For PostgreSQL: one that has the table.
    """

    url_env: str
    table: str
    publication: str = "lakehouse"

    @checks_declaration
    def __post_init__(self) -> None:
        check_variable("Changes", "url_env", self.url_env)
        check_database_name("Changes", self.table)


@dataclass(frozen=True)
class Dlt:
    """One resource of a dlt source, whose incremental state is kept in the lake.

    Args:
        source: A function with no arguments that gives a dlt source or resource, or its name, as
            in "my_sources:github".
        resource: Which of a source's resources, if it has several.
    """

    source: Callable[[], object] | str
    _: KW_ONLY
    resource: str | None = None

    @checks_declaration
    def __post_init__(self) -> None:
        is_given = callable(self.source) or hasattr(self.source, "resources")
        if not (is_given or re.fullmatch(r"[\w.]+:[\w.]+", str(self.source))):
            raise DeclarationError("Dlt", "give a function, or its name as 'module:function'.")


Log = Kafka | Changes | Dlt


def check_variable(subject: str, argument: str, name: object) -> None:
    """Refuse what is not a variable's name. It is not repeated, since it may be the secret."""
    if not re.fullmatch(r"[A-Za-z_]\w*", str(name)):
        raise DeclarationError(subject, f"{argument} is a variable's name, not the URL itself.")
