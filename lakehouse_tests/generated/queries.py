"""Random SQL whose result does not depend on the order of rows.

Every relation has the same five columns, so any operator can be put on top of any other: a date
`day`, the instants `ts` and `due`, a small key `k` and a number `v`. Any of them may be null. Each
operator folds what it saw into `v`, so that one missing row shows.
"""

from random import Random

COLUMNS = ("day", "ts", "due", "k", "v")
ZONES = ("UTC", "Asia/Tokyo", "America/Los_Angeles", "Asia/Kathmandu", "Europe/Berlin")
UNITS = ("day", "day", "week", "week", "month", "quarter", "year")
FRAMED = ("sum(v)", "sum(v)", "count(*)", "max(v)", "count(DISTINCT v)")
PICKING = ("first_value(v)", "last_value(v)", "nth_value(v, 2)")
RANKS = ("rank()", "dense_rank()", "(cume_dist() {} * 97)", "(percent_rank() {} * 97)")
POSITIONS = ("row_number()", "ntile(3)", "lag(v)", "lead(v)", "lag(v, 2, 0)", "lag(v, -1)")
JOINS = ("", "", "LEFT", "LEFT", "RIGHT", "FULL")


def mix(*parts):
    """A number that changes with each of some others."""
    terms = (f"coalesce(({part})::BIGINT, 7) * {2 * n + 1}" for n, part in enumerate(parts))
    return f"(({' + '.join(terms)}) % 100003)::BIGINT"


def select(alias, **changed):
    return "SELECT " + ", ".join(f"{changed.get(c, f'{alias}.{c}')} AS {c}" for c in COLUMNS)


class Queries:
    """Makes queries over some tables."""

    def __init__(self, random: Random, tables):
        self.random, self.tables, self.count = random, list(tables), 0

    def query(self, placed_by):
        """A query in which `placed_by` is never null."""
        rows = self.relation(self.pick(1, 1, 1, 1, 2, 2, 3))
        return f"SELECT * FROM {rows} WHERE {placed_by} IS NOT NULL"

    def pick(self, *choices):
        return self.random.choice(choices)

    def name(self):
        self.count += 1
        return f"r{self.count}"

    def relation(self, depth):
        if depth <= 0:
            return self.pick(*self.tables)
        operator = self.pick(
            *(self.retimed, self.grouped, self.windowed, self.joined, self.subquery) * 3,
            *(self.filtered, self.grouping_sets, self.distinct, self.full_join, self.semi_join),
            *(self.asof_join, self.lateral, self.set_operation, self.shared_cte, self.recursive),
            *(self.calendar, self.spread),
        )
        return f"({operator(self.relation(depth - 1), depth)})"

    def other(self, depth):
        return self.relation(self.pick(0, 0, depth - 1))

    # Times

    def interval(self):
        amounts = {
            "DAYS": (1, 1, 2, 3, 7),
            "HOURS": (1, 2, 5, 23, 24, 25, 48),
            "MINUTES": (15, 30, 90),
        }
        unit = self.pick(*amounts)
        usual = f"INTERVAL {self.pick(*amounts[unit])} {unit}"
        rare = ("INTERVAL '1 day 6 hours'", "INTERVAL 1 MONTH", "INTERVAL '1 month -27 days'")
        return self.pick(*[usual] * 12, *rare, "INTERVAL '1 week'", "2 * INTERVAL 1 DAY")

    def date(self, row, plain=0.5):
        if self.random.random() < plain:
            return self.pick(*[f"{row}.day"] * 4, f"{row}.ts::DATE")
        day, instant, sign = self.date(row, 0.8), self.instant(row, 0.7), self.pick("+", "-")
        return self.pick(
            *[f"({day} {sign} {self.pick(1, 1, 2, 3, 7)})"] * 4,
            f"({day} {sign} {self.interval()})::DATE",
            *[f"{instant}::DATE"] * 3,
            f"date_trunc('{self.pick(*UNITS)}', {self.pick(day, instant)})::DATE",
            f"({instant} AT TIME ZONE '{self.pick(*ZONES)}')::DATE",
            f"time_bucket(INTERVAL '{self.pick('2 days', '1 week', '1 month')}', {day})",
            self.pick(
                f"last_day({day})",
                f"({day} {sign} {row}.k::INT)",
                f"coalesce({row}.due::DATE, {day})",
                f"{self.pick('least', 'greatest')}({row}.due::DATE, {day})",
                f"strftime({instant}, '{self.pick('%Y-%m-%d', '%Y-%m-01')}')::DATE",
                f"make_date(year({day}), month({day}), {self.pick(1, 2, f'day({day})')})",
                f"time_bucket(INTERVAL 3 DAYS, {day}, DATE '2011-01-02')",
                f"CASE WHEN {row}.k > 0 THEN {day} END",
            ),
        )

    def instant(self, row, plain=0.5):
        if self.random.random() < plain:
            return self.pick(*[f"{row}.ts"] * 6, f"{row}.due")
        instant, sign = self.instant(row, 0.8), self.pick("+", "-")
        width = self.pick("30 minutes", "1 hour", "6 hours", "1 day", "2 days", "1 month")
        setting = self.pick("", "", ", INTERVAL 5 HOURS", f", '{self.pick(*ZONES)}'")
        return self.pick(
            *[f"({instant} {sign} {self.interval()})"] * 4,
            f"date_trunc('hour', {instant})",
            f"date_trunc('{self.pick('minute', *UNITS)}', {instant})",
            f"time_bucket(INTERVAL '{width}', {instant}{setting})",
            f"{self.date(row, 0.8)}::TIMESTAMPTZ",
            f"({instant}::TIMESTAMP {sign} {self.interval()})::TIMESTAMPTZ",
            f"({instant}::TIMESTAMP AT TIME ZONE '{self.pick(*ZONES)}')",
        )

    def time(self, row, plain=0.5):
        return self.pick(self.date, self.instant)(row, plain)

    def period(self, row):
        """Keys that are equal within some period."""
        time = self.time(row, 0.8)
        return self.pick(
            *[self.date(row)] * 3,
            f"date_trunc('{self.pick(*UNITS)}', {time})",
            f"date_trunc('hour', {self.instant(row, 0.8)})",
            self.pick(
                f"year({time}), month({time})",
                f"extract(year FROM {time}), extract(month FROM {time}), day({time})",
                f"isoyear({time}), week({time})",
                f"year({time}), week({time})",
                f"yearweek({time})",
                f"strftime({time}, '{self.pick('%Y-%m', '%Y-%m-%d', '%G-%V', '%m', '%d %b %Y')}')",
                f"dayofweek({time})",
            ),
        )

    def condition(self, a, b):
        """A condition on two rows."""
        kind = self.pick(self.date, self.date, self.instant)
        x, y, near = kind(a, 0.7), kind(b, 0.7), self.interval()
        d, e, n = self.date(a, 0.8), self.date(b, 0.8), self.pick(1, 2, 3)
        less, more = self.pick("<", "<="), self.pick(">", ">=")
        unit, counted = self.pick(*UNITS), self.pick("date_diff", "date_diff", "date_sub")
        timed = self.pick(
            *[f"{self.date(a)} = {self.date(b)}"] * 3,
            f"{x} IS NOT DISTINCT FROM {y}",
            f"{y} BETWEEN {x} - {near} AND {x}",
            f"{y} {more} {x} AND {y} {less} {x} + {near}",
            f"{y} {self.pick(less, more)} {x} AND {a}.k = {b}.k",
            f"{self.date(a)} = {e} AND {a}.ts {less} {b}.ts",
            f"{d} - {e} {self.pick(f'BETWEEN 0 AND {n}', f'IN (1, {-n})', f'= {n}')}",
            f"abs({d} - {e}) {less} {n}",
            f"{a}.ts - {b}.ts BETWEEN INTERVAL 0 HOURS AND {near}",
            f"{counted}('{self.pick('day', 'day', 'hour', 'week')}', {x}, {y}) BETWEEN 0 AND {n}",
            f"epoch({a}.ts) - epoch({b}.ts) BETWEEN {self.pick(0, -1800)} AND {n * 3600}",
            f"date_trunc('{unit}', {x}) = date_trunc('{unit}', {y}) AND {a}.k = {b}.k",
            f"({e} = {d} OR {e} = {d} - {n})",
            f"{e} IN ({d} + 1, {d} - 7)",
            f"NOT ({e} > {d} OR {e} < {d} - {n})",
            f"({d} = {e} OR {a}.v = {b}.v)",
            f"{a}.v = {b}.v",
        )
        return timed + self.pick("", "", f" AND {a}.k = {b}.k", f" AND {b}.v % 3 > 0")

    # Operators on one relation

    def retimed(self, rows, depth):
        a = self.name()
        times = {"day": self.date(a, 0.2), "ts": self.instant(a, 0.4), "due": self.instant(a)}
        return f"{select(a, **times)} FROM {rows} {a}"

    def filtered(self, rows, depth):
        a = self.name()
        test = self.pick(self.condition(a, a), f"{a}.v % 3 > 0", f"{a}.due IS NULL")
        return f"{select(a)} FROM {rows} {a} WHERE {test}"

    def grouped(self, rows, depth):
        a = self.name()
        day, start = self.date(a), self.instant(a, 0.1)
        first, last = (f"{self.pick('min', 'max')}({a}.{c})" for c in ("day", "ts"))
        keys, day, ts = self.pick(
            (day, day, last),
            (day, day, f"{day}::TIMESTAMPTZ"),
            (start, f"{start}::DATE", start),
            (self.period(a), first, last),
            (self.pick(f"{a}.k", f"{a}.v % 5"), first, last),
        )
        k = self.pick(f"{a}.k", f"min({a}.k)")
        head = select(a, day=day, ts=ts, due=f"max({a}.due)", k=k, v=mix(f"sum({a}.v)", "count(*)"))
        having = self.pick("", "", "", " HAVING count(*) > 1")
        return f"{head} FROM {rows} {a} GROUP BY {keys}{f', {k}' * ('min' not in k)}{having}"

    def grouping_sets(self, rows, depth):
        a = self.name()
        day, week = f"{a}.day", f"date_trunc('week', {a}.day)::DATE"
        sets = self.pick(
            f"{week}, ROLLUP ({day}, {a}.k)",
            f"{week}, {day}, CUBE ({a}.k)",
            f"ROLLUP ({week}, {day}, {a}.k)",
            f"GROUPING SETS (({week}, {day}), ({day}, {a}.k))",
            f"GROUPING SETS (({week}, {a}.k), ({day}), ())",
        )
        changed = {"ts": f"min({a}.ts)", "due": f"max({a}.ts)"}
        changed["day"] = self.pick(day, week, f"coalesce({day}, {week})", f"max({day})")
        total = mix(f"sum({a}.v)", f"grouping({day}, {a}.k)")
        return f"{select(a, v=total, **changed)} FROM {rows} {a} GROUP BY {sets}"

    def window(self, a):
        time = self.time(a, 0.7)
        order = f"ORDER BY {time} {self.pick('', '', 'DESC', 'NULLS FIRST', 'DESC NULLS FIRST')}"
        total = f"{order}, {', '.join(f'{a}.{c}' for c in COLUMNS)}"
        keys = self.pick("", "", f"{a}.k", self.period(a), f"{a}.k, {self.period(a)}")
        shapes = (
            *["{0} PRECEDING AND CURRENT ROW"] * 3,
            *("{0} PRECEDING AND {1} FOLLOWING", "CURRENT ROW AND {0} FOLLOWING"),
            *("{0} PRECEDING AND {1} PRECEDING", "{0} FOLLOWING AND {1} FOLLOWING"),
            *("UNBOUNDED PRECEDING AND {0} PRECEDING", "{0} FOLLOWING AND UNBOUNDED FOLLOWING"),
        )
        counted = self.pick(*shapes).format(self.pick(1, 2), self.pick(1, 3))
        timed = self.pick(*shapes).format(self.interval(), self.interval())
        exclude = self.pick("", "", "", "EXCLUDE CURRENT ROW", "EXCLUDE GROUP", "EXCLUDE TIES")
        framed = self.pick(*FRAMED)
        call, clauses = self.pick(
            (framed, ""),
            (framed, order),
            *[(framed, f"{order} RANGE BETWEEN {timed} {exclude}")] * 3,
            (framed, f"{order} GROUPS BETWEEN {counted} {exclude}"),
            (self.pick(framed, *PICKING), f"{total} ROWS BETWEEN {counted}"),
            (self.pick(*RANKS), self.pick(order, f"{order} ROWS BETWEEN {counted}")),
            *[(self.pick(*POSITIONS), total)] * 2,
        )
        over = f"OVER ({f'PARTITION BY {keys} ' * bool(keys)}{clauses})"
        return (call if "{}" in call else call + " {}").replace("v)", f"{a}.v)").format(over)

    def windowed(self, rows, depth):
        a = self.name()
        windows = [self.window(a) for _ in range(self.pick(1, 1, 1, 2))]
        if self.random.random() < 0.15:
            return f"{select(a)} FROM {rows} {a} QUALIFY {mix(*windows)} % 3 = 1"
        return f"{select(a, v=mix(f'{a}.v', *windows))} FROM {rows} {a}"

    def distinct(self, rows, depth):
        a = self.name()
        order = f"ORDER BY {a}.v, {a}.ts, {a}.day, {a}.due, {a}.k"
        start = select(a, ts=f"date_trunc('day', {a}.ts)", due="NULL::TIMESTAMPTZ", v=f"{a}.k")
        on = self.pick(self.period(a), self.period(a), f"{a}.k")
        return self.pick(
            f"{start.replace('SELECT', 'SELECT DISTINCT')} FROM {rows} {a}",
            *[f"SELECT DISTINCT ON ({on}) * FROM {rows} {a} {order}"] * 2,
            f"FROM {rows} {a} {order} LIMIT 9 OFFSET {self.pick(0, 2)}",
        )

    def spread(self, rows, depth):
        """Each row on several days."""
        a, b = self.name(), self.name()
        day, last = f"{a}.day", self.pick(f"{a}.day + 2", f"{a}.due::DATE")
        series = f"generate_series({day}, {last}, INTERVAL 1 DAY)"
        return self.pick(
            f"{select(a, day=f'unnest([{day}, {day} + 1])')} FROM {rows} {a}",
            f"{select(a, k='unnest([0, 1])::BIGINT')} FROM {rows} {a}",
            f"{select(a, day=f'{b}.d::DATE')} FROM {rows} {a}, {series} {b}(d)",
            f"{select(a, day=f'{day} + {b}.n')} FROM {rows} {a}, (VALUES (0), (2)) {b}(n)",
        )

    def recursive(self, rows, depth):
        a, b, walk = self.name(), self.name(), self.name()
        step = self.pick(
            f"{select(a, day=f'{a}.day + 1')}, n + 1 FROM {walk} {a}",
            f"{select(b, v=mix(f'{a}.v', f'{b}.v'))}, n + 1 FROM {walk} {a} "
            f"JOIN {self.other(0)} {b} ON {b}.day = {a}.day + 1 AND {a}.k = {b}.k",
        )
        return (
            f"WITH RECURSIVE {walk} AS (SELECT *, 0 AS n FROM {rows} UNION ALL {step} WHERE n < 2) "
            f"SELECT * EXCLUDE (n) FROM {walk}"
        )

    # Operators on two

    def joined(self, rows, depth, others=None):
        a, b, kind = self.name(), self.name(), self.pick(*JOINS)
        main = self.pick(a, a, a, b) if kind != "RIGHT" else self.pick(a, b, b)
        changed = {"due": f"{self.pick(a, b)}.ts", "v": mix(f"{a}.v", f"{b}.v")}
        if self.random.random() < 0.2:
            changed["day"] = self.pick(f"coalesce({a}.day, {b}.day)", f"coalesce({b}.day, {a}.day)")
        tail = f"FROM {rows} {a} {kind} JOIN {others or self.other(depth)} {b}"
        where = self.pick(*[""] * 6, f" WHERE {b}.v IS NULL", f" WHERE {self.condition(a, b)}")
        return f"{select(main, **changed)} {tail} ON {self.condition(a, b)}{where}"

    def full_join(self, rows, depth):
        a, b, key = self.name(), self.name(), self.pick("day", "day", "ts", "due")
        changed = {c: f"coalesce({a}.{c}, {b}.{c})" for c in ("day", "ts", "due")}
        head = select(a, **changed | {key: key, "k": "k"}, v=mix(f"{a}.v", f"{b}.v"))
        return f"{head} FROM {rows} {a} FULL JOIN {self.other(depth)} {b} USING ({key}, k)"

    def semi_join(self, rows, depth):
        a, b, kind = self.name(), self.name(), self.pick("SEMI", "ANTI")
        tail = f"{kind} JOIN {self.other(depth)} {b} ON {self.condition(a, b)}"
        return f"{select(a)} FROM {rows} {a} {tail}"

    def asof_join(self, rows, depth):
        a, b, time = self.name(), self.name(), self.pick("day", "ts")
        ours = (self.date if time == "day" else self.instant)(a)
        others = (  # with no ties, which an ASOF join breaks by chance
            f"(SELECT {time}, k, min(day) AS since, sum(v) AS v FROM {self.other(depth)} "
            "GROUP BY 1, 2)"
        )
        on = f"{a}.k = {b}.k AND {ours} {self.pick('>=', '>=', '>', '<=', '<')} {b}.{time}"
        on += self.pick("", "", f" AND {a}.day = {b}.since")
        day = self.pick(*[f"{a}.day"] * 3, f"{b}.since")
        head = select(a, day=day, v=mix(f"{a}.v", f"{b}.v"))
        return f"{head} FROM {rows} {a} ASOF {self.pick('', 'LEFT')} JOIN {others} {b} ON {on}"

    def subquery(self, rows, depth):
        a, b = self.name(), self.name()
        where = self.pick(*[self.condition(a, b)] * 3, f"{b}.v % 4 = 0")
        tail, maybe = f"FROM {self.other(depth)} {b} WHERE {where}", self.pick("", "NOT ")
        kind = self.pick(self.date, self.date, self.instant)
        tests = (
            f"{maybe}EXISTS (SELECT 1 {tail})",
            f"{kind(a)} {maybe}IN (SELECT {kind(b)} {tail})",
            f"{a}.day {maybe}IN (SELECT {b}.due::DATE {tail})",
            f"({a}.day, {a}.k) {maybe}IN (SELECT {self.date(b)}, {b}.k {tail})",
            f"{kind(a)} {self.pick('>', '<=')} {self.pick('ANY', 'ALL')} (SELECT {kind(b)} {tail})",
            f"{a}.v > (SELECT avg({b}.v) {tail})",
            f"{a}.day = (SELECT max({b}.day) {tail})",
        )
        test, second = self.pick(*tests), self.pick(*tests)
        found = self.pick(
            f"(SELECT sum({b}.v) {tail})",
            f"(SELECT count(*) {tail})",
            f"(SELECT {b}.v {tail} ORDER BY {b}.ts DESC, {b}.v LIMIT 1)",
            test,
        )
        test = self.pick(test, test, f"{test} AND {second}", f"{test} OR {a}.k = 0")
        return self.pick(
            f"{select(a)} FROM {rows} {a} WHERE {test}",
            f"{select(a, v=mix(f'{a}.v', found))} FROM {rows} {a}",
        )

    def lateral(self, rows, depth):
        a, b, c = self.name(), self.name(), self.name()
        tail = f"FROM {self.other(depth)} {b} WHERE {self.condition(a, b)}"
        inner = self.pick(
            f"SELECT max({b}.day) AS day, sum({b}.v) AS v {tail}",
            f"SELECT {b}.day, sum({b}.v) AS v {tail} GROUP BY 1",
            f"SELECT {b}.day, {b}.v {tail} ORDER BY {b}.v, {b}.day LIMIT 2",
            f"SELECT {b}.day, sum({b}.v) OVER (ORDER BY {b}.day) AS v {tail}",
        )
        head = select(a, day=f"{self.pick(a, a, c)}.day", v=mix(f"{a}.v", f"{c}.v"))
        return f"{head} FROM {rows} {a} {self.pick('', 'LEFT')} JOIN LATERAL ({inner}) {c} ON true"

    def set_operation(self, rows, depth):
        def side(relation):
            a = self.name()
            day = self.date(a)
            plain = {"ts": f"{day}::TIMESTAMPTZ", "due": "NULL::TIMESTAMPTZ", "v": "1::BIGINT"}
            changed = {} if kind.startswith("UNION ALL") else plain
            return f"{select(a, day=day, **changed)} FROM {relation} {a}"

        kind = self.pick("UNION", "EXCEPT", "INTERSECT") + self.pick("", " ALL")
        kind = self.pick(kind, kind, kind, "UNION ALL BY NAME")
        return f"{side(rows)} {kind} {side(self.other(depth))}"

    def shared_cte(self, rows, depth):
        name, hint = self.name(), self.pick("", "", "MATERIALIZED", "NOT MATERIALIZED")
        return f"WITH {name} AS {hint} ({select('t')} FROM {rows} t) {self.joined(name, 0, name)}"

    def calendar(self, rows, depth):
        """A row for each partition, from the built-in table."""
        p, b = self.name(), self.name()
        listed = (
            f"(SELECT day, starts_at AS ts, ends_at AS due, 0::BIGINT AS k, "
            f"{self.pick('1', '1', 'row_number() OVER (ORDER BY starts_at)')} AS v FROM partitions)"
        )
        on = self.pick(
            self.condition(p, b),
            f"{b}.ts >= {p}.ts AND {b}.ts < {p}.due",
            f"{b}.ts >= {p}.due - {self.interval()} AND {b}.ts < {p}.due",
        )
        head = select(p, v=mix(f"sum({b}.v)", f"max({p}.v)"))
        join = f"{self.pick('', 'LEFT')} JOIN {rows} {b} ON {on}"
        return f"{head} FROM {listed} {p} {join} GROUP BY ALL"
