"""What the lake remembers. These records are its format: add fields with defaults, remove none."""

from collections.abc import Iterable, Mapping, Sequence
from datetime import date, datetime
from typing import Any, Literal, TypeVar

from msgspec import Raw, Struct, field, json
from msgspec.structs import astuple, replace

from lakehouse.hashing import hash_of
from lakehouse.tables.inputs import Input, InputWindow
from lakehouse.tables.partitioning import Grain, PartitionKey
from lakehouse.tables.spans import Span
from lakehouse.tables.thresholds import Thresholds
from lakehouse.tables.verdict import Verdict
from lakehouse.tables.windows import PARTITIONS, Window

T = TypeVar("T")

FORMAT_VERSION = 2
RAW = "_raw"
ROW_BYTES = 320  # the least that a row counts for in memory, since work on it adds columns
_COMPRESSION = 4  # about how much larger rows are in memory than in a file


# Verdicts are most of what the lake records, and a plan needs none. They stay JSON until asked for.
_NONE = Raw(b"[]")
_VERDICTS = json.Decoder(tuple[Verdict, ...])
_NO_COLUMNS = Raw(b"{}")  # so do columns' digests
_BY_COLUMN = json.Decoder(dict[str, str])


def encode(records: object) -> bytes:
    """Return records as JSON. Here partition keys become text."""
    return json.encode(records, enc_hook=str)


def decode(content: bytes | Raw, kind: type[T]) -> T:
    """Read what `encode` wrote."""
    return json.decode(content, type=kind, dec_hook=lambda _, text: PartitionKey.parse(text))


class Record(Struct, frozen=True, omit_defaults=True, gc=False):
    """The base of all records. They form no cycles, so the garbage collector can skip them."""


class DataFile(Record, frozen=True):
    """One immutable Parquet file, or a range of the rows of one that is shared: a pack."""

    path: str  # under the lake's root
    size: int  # of the whole file, as its hash is
    rows: int
    sha256: str
    layout: str  # a hash of its column names and types
    statistics: str = ""  # for Delta, as `measure` gives them. Only a pack's first range has them
    start: int = 0  # the range's first row
    pack_rows: int = 0  # of the whole file, or 0 if that is what this is
    width: int = 0  # a row's mean bytes in memory. Format 1 did not record it

    @property
    def memory(self) -> int:
        """The bytes that these rows take once they are read."""
        known = self.rows * self.width or self.own_size * _COMPRESSION
        return max(known, self.rows * ROW_BYTES)

    @property
    def end(self) -> int:
        return self.start + self.rows

    @property
    def own_size(self) -> int:
        """The bytes that are put down to these rows."""
        return self.size * self.rows // self.pack_rows if self.pack_rows else self.size


class Fingerprint(Record, frozen=True):
    """Hashes of all that went into one attempt at a partition."""

    code: str  # query, schema and parameters
    inputs: str
    contract: str

    @property
    def value(self) -> str:
        """One hash of the code and the inputs. A contract shapes no rows, so it is left out."""
        return hash_of(self.code, self.inputs)


class CheckDependency(Record, frozen=True):
    """Partitions that a blocking check compared with: `first` to `last`, or else all."""

    table: str
    first: PartitionKey | None = None
    last: PartitionKey | None = None
    digest: str = ""
    skips_held: bool = False  # the check left out held partitions, though they serve older rows


class Timeline(Record, frozen=True):
    """A table with history as it was known over time, and a digest of each hour's changes."""

    file: DataFile | None
    hours: tuple[tuple[datetime, str], ...]


class Version(Record, frozen=True):
    """A partition's published rows."""

    fingerprint: Fingerprint = field(name="recipe")
    digest: str = ""
    files: tuple[DataFile, ...] = ()
    packed_verdicts: Raw = field(default=_NONE, name="verdicts")
    nulls: dict[str, int] = {}  # by column
    dependencies: tuple[CheckDependency, ...] = field(default=(), name="against")
    rejected: int = 0
    rejects: DataFile | None = None  # for a table that reads no source
    timeline: Timeline | None = None
    earlier: DataFile | None = None  # for an indicator: the values that have been replaced
    newest_event: datetime | None = None
    first_published: dict[str, int] = {}  # by delivery: the release that first showed it here
    release: int = 0
    published_at: datetime | None = None
    has_derived_windows: bool = False  # False if it was built before windows were derived
    column_digests: Raw = _NO_COLUMNS  # none in bronze, in format 1, or if its key repeats

    @property
    def rows(self) -> int:
        return self.files[0].rows if len(self.files) == 1 else sum(f.rows for f in self.files)

    @property
    def memory(self) -> int:
        """The bytes that its rows take once they are read."""
        return sum(file.memory for file in self.files)

    @property
    def known_hours(self) -> tuple[tuple[datetime, str], ...]:
        """For a table with history, a digest of what became known in each hour."""
        return self.timeline.hours if self.timeline else ()

    @property
    def verdicts(self) -> tuple[Verdict, ...]:
        return _VERDICTS.decode(self.packed_verdicts)

    def with_verdicts(self, verdicts: Sequence[Verdict]) -> "Version":
        return replace(self, packed_verdicts=Raw(json.encode(verdicts)))

    def with_digests(self, whole: str, columns: Mapping[str, str]) -> "Version":
        packed = Raw(json.encode(columns)) if columns else _NO_COLUMNS
        return replace(self, digest=whole, column_digests=packed)

    @property
    def digests_by_column(self) -> dict[str, str]:
        return _BY_COLUMN.decode(self.column_digests)

    def digest_of(self, columns: Iterable[str]) -> str:
        """Return a hash that changes if the rows do, when only these columns are read.

        Their order counts, since SQL can go by position. It is the whole digest if one of them has
        none of its own, so all columns then count.
        """
        known, names = self.digests_by_column, list(columns)
        if not (known and known.keys() >= set(names)):
            return self.digest
        return hash_of([known[name] for name in names], self.rows)


class Hold(Record, frozen=True):
    """Why the latest attempt at a partition was not published."""

    fingerprint: Fingerprint = field(name="recipe")
    cause: Literal["check", "input", "link"]
    reason: str
    verdicts: tuple[Verdict, ...] = ()
    rejects: DataFile | None = None
    query_failed: bool = False
    dependencies: tuple[CheckDependency, ...] = field(default=(), name="against")


Outcome = Version | Hold  # of one attempt at a partition


class Partition(Record, frozen=True):
    """One partition's published rows, and what holds back newer ones."""

    key: PartitionKey
    published: Version | None = None
    hold: Hold | None = None
    links: tuple[PartitionKey, ...] = ()  # those that share a moved key, until the move is out
    gaps: bool = False  # it rests on an input that is missing or held
    open_until: datetime | None = None
    restated: bool = False  # rows were replaced after its period had ended
    approved: str = ""  # the fingerprint at which a person let it pass its checks
    approved_snapshots: tuple[str, ...] = ()  # the deliveries whose size a person accepted
    rolled_back_from: str | None = None  # builds leave it alone while this is its fingerprint
    release: int = 0  # the last one that built, checked or held it

    @property
    def verdicts(self) -> tuple[Verdict, ...]:
        latest = self.hold or self.published
        return latest.verdicts if latest else ()

    def approves(self, fingerprint: Fingerprint) -> bool:
        """Return whether a person let the rows with this fingerprint pass their checks."""
        return bool(self.approved) and self.approved == fingerprint.value

    def is_incomplete(self, now: datetime) -> bool:
        """Return whether it is published, but lacks an input or is still open to late rows."""
        is_open = self.open_until is not None and now < self.open_until
        return self.published is not None and (self.gaps or is_open)


class Cursor(Record, frozen=True):
    """How far a pull from a database got."""

    origin: str  # a hash of the table's and the column's names
    value: str | None
    overlap: str  # a hash of the rows that the next pull gets again
    follows: str | None = None  # the pull that it went on from: "" for none, None if not recorded
    passed: tuple[int, int] | None = None  # for a resync, its first and last line behind the cursor


class LogPosition(Record, frozen=True):
    """How far a log has been read."""

    origin: str  # tells the log from another under its name
    offsets: dict[str, int] = {}  # the next to read in each partition. A database has one, ""
    times: dict[str, int] = {}  # the latest read in each, in microseconds
    state: str = ""  # dlt's, or a hash of a database table's definition
    slot: str = ""  # PostgreSQL's
    number: int = 0  # of the delivery that has it, counted from 1


class Dialect(Record, frozen=True):
    """How a delivery is written: as its source declares, or else as the file shows."""

    format: str | None = None
    separator: str | None = None
    quote: str | None = None
    escape: str | None = None
    header_line: int | None = None
    header_rows: int | None = None
    records: str | None = None
    sheet: str | None = None
    # The rest are by column, for those whose values show it.
    decimal: dict[str, str] = {}
    dates: dict[str, str] = {}  # "day-first", "month-first" or "numbered"
    currencies: dict[str, tuple[str, ...]] = {}


class Redaction(Record, frozen=True):
    """The copy that a lake has of a delivery, once it has taken someone's rows out."""

    sha256: str
    size: int
    mark: str  # a hash of the lines that are gone
    rows: dict[str, int] = {}  # by the erasure that took them. "" has those that were kept out
    first_path: str = ""  # at which its bytes were stored


class Delivery(Record, frozen=True):
    """One version of one landed file, or one pull from a database."""

    name: str
    revision: int
    sha256: str
    size: int
    arrived_at: datetime  # its place in the order, which new bytes under its name inherit
    seen_at: datetime
    raw_path: str  # of its bytes
    day: PartitionKey  # the bronze partition that it is filed under
    etag: str = field(default="", name="stamp")  # to know the landed file again without reading it
    code: str = ""  # the source's settings when it was read
    files: tuple[DataFile, ...] = ()  # once compacted, shared with others of its day
    rows: int = 0
    columns: tuple[str, ...] = ()
    folder_values: tuple[tuple[str, str | None], ...] = ()  # columns that its path gives
    dialect: Dialect | None = None  # None if the first release read it
    point: str = "always"  # in place of a dialect: how far a point in it is a decimal point
    skipped: dict[str, int] = {}  # its lines that are not rows, by kind
    was_misread: bool = False  # by the first release, so that all made of it then is stale
    notes: tuple[str, ...] = ()
    error: str = ""  # why it could not be read
    cursor: Cursor | None = None
    withdrawn: bool = False
    expired: bool = False  # its bytes and its rows in bronze are gone
    release: int = 0
    position: LogPosition | None = None  # where the read that it came from ended
    absorbs: tuple[str, ...] = ()  # the small deliveries of a log that it stands in for
    redaction: Redaction | None = None

    @property
    def stored(self) -> "Delivery | Redaction":
        """What has the size and hash of the file at `raw_path`. Its own are as it came."""
        return self.redaction or self

    @property
    def erased(self) -> int:
        """The number of rows that have been taken out of it."""
        return sum(self.redaction.rows.values()) if self.redaction else 0

    @property
    def _since(self) -> str:
        """What has made its rows differ from those that its bytes first gave."""
        return " again" * self.was_misread + (f" {self.redaction.mark}" if self.redaction else "")

    @property
    def key(self) -> str:
        """Its name, with its revision if that is not the first."""
        return self.name if self.revision == 1 else f"{self.name}#{self.revision}"

    @property
    def reading(self) -> str:
        """The settings that it was read with, for hashes."""
        return self.code + self._since

    @property
    def content(self) -> str:
        """What its rows are under any one source's settings, for hashes."""
        return self.sha256 + self._since

    @property
    def known_at(self) -> datetime:
        """When its content became known. For a later revision, that is when the lake saw it."""
        return self.arrived_at if self.revision == 1 else max(self.arrived_at, self.seen_at)


class LedgerEntry(Record, frozen=True):
    """One delivery in a table's ledger: its rows typed, queried and checked one by one."""

    key: str  # the delivery's
    code: str
    arrival: PartitionKey  # the table's partition in which it arrived
    files: tuple[DataFile, ...] = ()  # shared with the deliveries that were read with it
    index: tuple[DataFile, ...] = ()  # of its keys, if they are many
    partitions: dict[PartitionKey, int] = {}  # rows in each
    events: dict[PartitionKey, int] = {}  # by event time, if late rows were booked elsewhere
    oldest: dict[PartitionKey, datetime] = {}  # the first event in each partition
    counts: bool = True  # False once it is replaced, or repeats another
    fault: str = ""  # what makes the whole delivery faulty
    output: str = ""  # a digest of the query's rows, if it may make different ones of equal files
    skipped: bool = False  # a snapshot that failed `volume`, and that a good one has followed
    unnested: int | None = None  # its rows beyond one for each line, if the table's query unnests
    wipes: int | None = None  # its tombstones and truncates, if the table reads a log

    @property
    def rows(self) -> int:
        return sum(self.partitions.values())

    @property
    def lines(self) -> int:
        """The number of delivered rows that its own came from."""
        return self.rows - (self.unnested or 0)


class MergedPartition(Record, frozen=True):
    """What a table's ledger holds for one partition, once every key has its winner."""

    key: PartitionKey
    basis: str  # changes exactly when the rows that count here do
    deliveries: tuple[str, ...] = ()  # with a row that counts here
    inside: bool = True  # the calendar
    accepted: int = 0
    reversals: int = 0
    superseded: int = 0
    tombstones: int = 0
    quarantined: int = 0
    invalid: dict[str, int] = {}  # by delivery: the quarantined rows that are its fault
    exceptions: DataFile | None = None  # each row that is not simply accepted, and why


class Usage(Record, frozen=True):
    """What work on a table took, and what came of it."""

    seconds: float = 0
    cpu_seconds: float = 0
    bytes_read: int = 0
    bytes_written: int = 0
    files_written: int = 0
    bytes_replaced: int = 0  # which only earlier releases now need
    rows_built: int = 0
    rows_redone: int = 0  # of those: for new code, or by force
    rows_late: int = 0  # of the next: those that took longer than promised
    rows_delivered: int = 0  # delivered rows that reached it for the first time

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(*(a + b for a, b in zip(astuple(self), astuple(other), strict=True)))


class Activity(Record, frozen=True):
    """One day of a table's releases."""

    key: str
    started_at: datetime
    usage: Usage = Usage()
    event_waits: dict[int, int] = {}  # rows, by the milliseconds that they took to be published
    arrival_waits: dict[int, int] = {}


class Rename(Record, frozen=True):
    """A name that a table had, and the first release in which it had the next."""

    name: str
    release: int


class TableHeader(Record, frozen=True):
    """What a manifest says of one table: its shape, and the pages that hold its records."""

    columns: dict[str, Any] = {}  # as Delta writes types
    grain: Grain | None = None
    partition_by: str | None = None
    source: str | None = None  # the bronze table that it reads
    key: tuple[str, ...] = ()
    required: tuple[str, ...] | None = None  # the columns that are never null, if recorded
    units: dict[str, str] = {}
    thresholds: Thresholds | None = field(default=None, name="band")  # for an indicator
    time_column: str | None = None
    retired: str = ""  # what a query is told, once the table's last day has passed
    pages: dict[str, tuple[str, ...]] = {}  # the files that hold each kind of record
    release: int = 0  # the last one that changed it
    renames: tuple[Rename, ...] = ()  # oldest first
    other_sources: tuple[str, ...] = ()  # that it reads as one with `source`
    personal: tuple[str, ...] = ()  # its columns whose values are masked

    @property
    def sources(self) -> tuple[str, ...]:
        return (self.source, *self.other_sources) if self.source else ()

    @property
    def former_names(self) -> list[str]:
        """The names that it has had, latest first."""
        return [each.name for each in reversed(self.renames)]

    def name_in(self, release: int) -> str | None:
        """Return its name in an earlier release, or None if it has not been renamed since."""
        return next((each.name for each in self.renames if release < each.release), None)

    def depends_on(self, table: str) -> bool:
        """Return whether its records mean nothing without another table's."""
        return table in (*self.sources, self.thresholds and self.thresholds.table)

    @property
    def page_names(self) -> set[str]:
        return {name for names in self.pages.values() for name in names}

    @property
    def day_column(self) -> str | None:
        """The date column whose values are its partitions' keys, if it has one."""
        dated = self.grain == "day" and self.columns.get(self.partition_by or "") == "date"
        return self.partition_by if dated else None


class ProjectIdentity(Record, frozen=True):
    """Whose lake this is, and the overrides that later commands need not repeat."""

    project: str | None
    location: str | None
    timezone: str
    start: date | None = None
    end: date | None = None
    open_ended: bool = False
    landing: str | None = None  # where deliveries were last taken from


class CheckResult(Record, frozen=True):
    """A verdict, with the table and partition that it is about."""

    table: str
    partition: PartitionKey  # or TABLE_WIDE
    verdict: Verdict

    @property
    def subject(self) -> str:
        return f"{self.table} {self.partition}".strip()


class ReplayResult(Record, frozen=True):
    """How a table's latest drill or reproduction went."""

    at: datetime
    observed: float
    fault: str = ""


class Failure(Record, frozen=True):
    """A build that an I/O error or a service kept from finishing."""

    at: datetime
    tables: tuple[str, ...]
    message: str


class Decision(Record, frozen=True):
    """What a person did, and why."""

    action: str
    subject: str
    reason: str
    by: str
    at: datetime


class Read(Record, frozen=True):
    """One input of a table, as it is stored."""

    table: str
    reach: InputWindow = "same"
    count: int = 1
    grain: Grain = "day"
    spans: tuple[Span, ...] | None = None  # as derived from its SQL
    relies_on: str = ""
    columns: tuple[str, ...] | None = None  # that were used, if not all counted

    @classmethod
    def of(cls, window: Window) -> "Read":
        read = window.read
        derived = window.spans, window.relies_on, window.columns
        return cls(read.name, read.window, read.count, read.grain, *derived)


class Code(Record, frozen=True):
    """What built a table's partitions in one release."""

    hash: str
    language: Literal["sql", "python", "source"]
    text: str = ""
    params: dict[str, str] = {}  # as Python writes them
    seed: str | None = None
    reads: tuple[Read, ...] = ()
    has_history: bool = False
    causes: dict[str, int] = {}  # partitions, by why they were built
    dated: tuple["Code", ...] = ()  # each of its queries, if they apply from different dates

    def having(self, code_hash: str) -> "Code":
        """Return the one among its queries that a fingerprint names."""
        return next((each for each in self.dated if each.hash == code_hash), self)

    @property
    def windows(self) -> list[Window]:
        """Those of its inputs, and then any on the `partitions` table or on its own."""
        return [
            Window(
                Input(r.table, r.reach, r.count, r.grain), r.spans, r.relies_on, columns=r.columns
            )
            for r in self.reads
        ]

    @property
    def inputs(self) -> list[Window]:
        """The windows on other tables."""
        return [w for w in self.windows if w.name != PARTITIONS and w.read.window != "previous"]

    @property
    def reads_previous(self) -> bool:
        return any(read.reach == "previous" for read in self.reads)


class CodeArchive(Record, frozen=True):
    """The project's files when a release was built."""

    files: str  # the SHA-256 of their archive in the lake
    module: str  # which declares the project
    git_revision: str | None = None
    git_dirty: bool | None = None


class Pin(Record, frozen=True):
    """A consumer of a release, which is kept for its sake."""

    release: int
    tables: tuple[str, ...] = ()  # that it read. None named means all
    note: str = ""
    by: str = ""
    at: datetime | None = None


class Attestation(Record, frozen=True):
    """A person's statement of what no hash can show, such as a licence."""

    kind: str
    owner: str
    expires: date  # the last day on which it holds
    at: datetime
    table: str | None = None
    release: int | None = None
    digests: dict[str, str] = {}  # of the tables in that release, for which it speaks
    note: str = ""


class Suppressed(Record, frozen=True):
    """A value that is to stay out of the lake, as keyed hashes."""

    person: str  # the `identity` of the one whose it is, which is its own unless it is a linked key
    scope: str  # a kind of person, or a link's
    identity: str  # of its usual spelling
    phrase: str  # of its words, by which it is found in other text
    words: int


class Suppressions(Record, frozen=True):
    """The entries that one erasure, or one build, added to the suppression list."""

    key: str  # a hash of the key
    entries: tuple[Suppressed, ...] = ()
    kinds: dict[str, tuple[str, ...]] = {}  # that each source had as subjects


class StoredView(Record, frozen=True):
    """A view's query, with any views that it reads written out."""

    sql: str
    tables: tuple[str, ...] = ()  # that it reads
    description: str = ""
    reads_source: bool = False  # whose typed values exist only while a table is built


CodeHashes = dict[str, tuple[str, ...]]  # of code and contract together, by table or view


class Environment(Record, frozen=True):
    """What makes a manifest an environment: the release that would follow production's."""

    name: str
    is_staged: bool = False  # by `build --stage`, so it has taken new deliveries too
    code: CodeHashes = {}  # that it was built with
    known: CodeHashes = {}  # production's, as far as its author has seen that
    is_forced: bool = False
    expires_at: datetime | None = None


class Manifest(Record, frozen=True):
    """One release: every table's header, and what was built, checked and decided for it."""

    format: int
    release: int
    published_at: datetime | None = None
    identity: ProjectIdentity | None = None
    days: tuple[date, date | None] | None = None  # its calendar's start and end
    run_id: str = ""
    tables: dict[str, TableHeader] = {}
    views: dict[str, StoredView] = {}
    built: dict[str, tuple[PartitionKey, ...]] = {}
    held: dict[str, tuple[PartitionKey, ...]] = {}
    checks: Raw = _NONE
    usage: dict[str, Usage] = {}
    code: dict[str, Code] = {}
    checkout: CodeArchive | None = None
    decisions: tuple[Decision, ...] = ()
    kept_from: int = 1  # earlier releases have expired, unless they are pinned
    libraries: dict[str, str] = {}
    dropped: dict[str, int] = {}  # names that are no longer published, and since which release
    is_lost: bool = False  # it stands in for a manifest that was damaged
    rewrites: tuple[Decision, ...] = ()  # each time that some of its files were replaced
    environment: Environment | None = None  # if it is not published
    last_erasure: int = 0  # the release that last took a person out

    def check_results(self) -> list[CheckResult]:
        return decode(self.checks, list[CheckResult])
