"""The settings that come from LAKEHOUSE_* environment variables."""

import getpass
import os
import re
from contextlib import suppress
from datetime import date
from pathlib import Path
from typing import Any, Literal

from pydantic import (
    BaseModel,
    ByteSize,
    ConfigDict,
    Field,
    NonNegativeFloat,
    PositiveInt,
    SecretStr,
    ValidationError,
    field_validator,
)

from lakehouse.errors import UsageError


class Settings(BaseModel):
    """Where a lake and its landing folder are, and how this process works on them."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    project: str | None = None
    home: Path = Path("data")
    landing: Path | str | None = None
    lake: Path | str | None = None
    start: date | None = None
    end: date | Literal["open"] | None = None
    memory: ByteSize = ByteSize(2**30)
    chunk_days: PositiveInt | None = None
    throttle: NonNegativeFloat = 0
    dask_scheduler: str | None = None
    dbt_python: str | None = None
    dbt_vars: str = ""
    user: str | None = None
    alerts: SecretStr | None = None
    openlineage: str | None = None
    price_cpu_hour: NonNegativeFloat = 0
    price_gb_read: NonNegativeFloat = 0
    price_gb_month: NonNegativeFloat = 0
    environments: Literal["lake"] | Path | None = Field(None, union_mode="left_to_right")
    erasure_key: SecretStr | None = None
    dagster_env: str | None = None
    # The environment to work on. No variable sets it, since most commands are for production.
    env: str | None = None

    def __init__(self, **given: Any) -> None:
        """Read the environment here, since pydantic-settings is slow to import."""
        variables = {name.lower(): value for name, value in os.environ.items()}
        found = {name: variables.get(f"lakehouse_{name}") for name in self.variables()}
        super().__init__(**{name: value for name, value in found.items() if value} | given)

    @classmethod
    def variables(cls) -> list[str]:
        """Return the settings that a LAKEHOUSE_* variable can give."""
        return [name for name in cls.model_fields if name != "env"]

    @field_validator("env", "dagster_env")
    @classmethod
    def _a_name(cls, value: str | None) -> str | None:
        return value if value is None else check_label(value)

    @field_validator("home", "environments", mode="before")
    @classmethod
    def _on_this_machine(cls, value: object) -> object:
        if "://" in str(value):
            raise ValueError("give a path on this machine, not a URL")
        return value

    @field_validator("project", "home", "landing", "lake", "environments", mode="before")
    @classmethod
    def _in_a_known_home(cls, value: object) -> object:
        first = str(value).partition("/")[0]
        if os.path.expanduser(first).startswith("~"):
            raise ValueError(f"no user has the home {first}. Write ~/ for your own")
        return value

    @field_validator("landing", "lake")
    @classmethod
    def _path_or_bucket(cls, value: Path | str | None) -> Path | str | None:
        if not value:
            return value
        if "://" not in str(value):
            return _absolute(Path(value))
        if not re.fullmatch(r"(s3|az|gs)://[a-z0-9][\w.-]*(/[\w.-]+)*/?", str(value), re.ASCII):
            forms = "s3://bucket/folder, az://container/folder or gs://bucket/folder"
            raise ValueError(f"give a path, or an address like {forms}")
        return str(value).rstrip("/")

    @property
    def who(self) -> str:
        """The user's name, to record with a decision."""
        with suppress(KeyError, OSError):  # a container's user may have no name
            return self.user or getpass.getuser()
        return "unknown"

    @property
    def landing_path(self) -> Path | str:
        """The landing folder, as a path or a bucket's address."""
        return self.landing or _absolute(self.home / "landing")

    @property
    def lake_path(self) -> Path | str:
        """The lake, as a path or a bucket's address."""
        path = self.lake or _absolute(self.home / "lake")
        if "\\" in str(path):
            fix = "Rename its folder, or reach it through a symbolic link."
            raise UsageError(f"DuckDB cannot read a lake whose path has a backslash: {path}. {fix}")
        return path

    def in_environment(self, name: str | None, *, in_lake: bool = False) -> "Settings":
        """Return these settings for an environment, or with None for production."""
        place = "lake" if in_lake else self.environments
        return self.model_copy(update={"env": name and check_label(name), "environments": place})

    def for_dagster(self) -> "Settings":
        """Return these settings for the environment that a code location serves, if any."""
        return self.in_environment(self.env or self.dagster_env)

    @property
    def keeps_environments_in_lake(self) -> bool:
        """Whether environments are kept in the lake.

        By default they are if the lake is in the home, since one elsewhere may be read-only.
        """
        lake = self.lake_path
        is_own = isinstance(lake, Path) and lake.is_relative_to(_absolute(self.home))
        return is_own if self.environments is None else self.environments == "lake"

    @property
    def environments_path(self) -> Path:
        """The folder that holds, for each environment, whatever of it is not in the lake."""
        given = self.environments
        return _absolute(given if isinstance(given, Path) else self.home / "environments")

    @property
    def own_folder(self) -> Path:
        """Where the views, the report and Dagster's database go: the home, or an environment's."""
        return self.environments_path / self.env if self.env else _absolute(self.home)

    @property
    def views_path(self) -> Path:
        """The DuckDB file whose views show the current release."""
        return self.own_folder / "lakehouse.duckdb"

    @property
    def erasure_key_path(self) -> Path:
        """The file that has the suppression list's key, unless LAKEHOUSE_ERASURE_KEY does."""
        return _absolute(self.home / "erasure.key")

    @property
    def memo_path(self) -> Path:
        """The file in which a build keeps what it has worked out from each query's text."""
        return _absolute(self.home / ".queries.memo")

    @property
    def dagster_home(self) -> Path:
        """The user's own Dagster instance if DAGSTER_HOME names one, else ours."""
        return _absolute(Path(os.getenv("DAGSTER_HOME") or self.own_folder / "dagster"))


def read_settings(**given: Any) -> Settings:
    """Read the environment, with `given` taking precedence. Raises UsageError for a bad value."""
    try:
        return Settings(**given)
    except ValidationError as error:
        first = error.errors()[0]
        name = f"LAKEHOUSE_{str(first['loc'][0]).upper()}"
        problem = first["msg"].removeprefix("Value error, ")
        if first["type"].startswith("date"):
            problem = "write a date as YYYY-MM-DD"
        shown = re.sub(r"(?<=://).*@", "...@", str(first["input"]))  # an address may hold a secret
        shown = re.sub(r"(://.*?\?).*", r"\1...", shown)  # so may its query, as Azure's SAS
        raise UsageError(f"{name}={shown} is not valid: {problem}.") from None


def check_label(name: str) -> str:
    """Return the name if it is valid for a pin or an environment, or raise UsageError."""
    if not re.fullmatch(r"[A-Za-z][\w.-]{0,99}", name, re.ASCII):
        fix = "Start with a letter, and use letters, digits, . _ and -."
        raise UsageError(f"{name!r} is not a valid name. {fix}", value=name)
    return name


def _absolute(path: Path) -> Path:
    return path.expanduser().absolute()
