"""A project derived from TPC-H: two facts by day, four dimensions, and five tables with joins."""

from datetime import date

import pandera.polars as pa
import polars as pl

import lakehouse as lh

START = date(1992, 1, 1)
MONEY, TOTAL = pl.Decimal(15, 2), pl.Decimal(38, 4)


def _columns(prefix, names, **types):
    return {f"{prefix}_{name}": types.get(name, str) for name in names.split()}


COLUMNS = {
    "orders": _columns(
        "o",
        "orderkey custkey orderstatus totalprice orderdate orderpriority clerk shippriority "
        "comment",
        **dict.fromkeys(["orderkey", "custkey", "shippriority"], int),
        totalprice=MONEY,
        orderdate=date,
    ),
    "lineitem": _columns(
        "l",
        "orderkey partkey suppkey linenumber quantity extendedprice discount tax returnflag "
        "linestatus shipdate commitdate receiptdate shipinstruct shipmode comment",
        **dict.fromkeys(["orderkey", "partkey", "suppkey", "linenumber"], int),
        **dict.fromkeys(["quantity", "extendedprice", "discount", "tax"], MONEY),
        **dict.fromkeys(["shipdate", "commitdate", "receiptdate"], date),
    ),
    "customer": _columns(
        "c",
        "custkey name address nationkey phone acctbal mktsegment comment",
        custkey=int,
        nationkey=int,
        acctbal=MONEY,
    ),
    "supplier": _columns(
        "s",
        "suppkey name address nationkey phone acctbal comment",
        suppkey=int,
        nationkey=int,
        acctbal=MONEY,
    ),
    "part": _columns(
        "p",
        "partkey name mfgr brand type size container retailprice comment",
        partkey=int,
        size=int,
        retailprice=MONEY,
    ),
    "nation": _columns("n", "nationkey name regionkey comment", nationkey=int, regionkey=int),
}
KEYS = {name: [*columns][:1] for name, columns in COLUMNS.items()}
KEYS["lineitem"] += ["l_linenumber"]
DAYS = {"orders": "o_orderdate", "lineitem": "l_shipdate"}  # the others have no partitions

_NET = "l_extendedprice * (1 - l_discount)"
_REVENUE = f"sum({_NET})::DECIMAL(38, 4)"  # with no cast, SQLMesh rounds it to two places

# Each gold table's key, its other columns and its SQL: a TPC-H query, by day and with no filter.
GOLD = {
    "shipping_priority": (  # query 3
        ["segment", "priority"],
        {"revenue": TOTAL, "orders": int},
        f"""
        SELECT l_shipdate AS day, c_mktsegment AS segment, o_orderpriority AS priority,
            {_REVENUE} AS revenue, count(DISTINCT o_orderkey) AS orders
        FROM silver.lineitem
        JOIN silver.orders ON l_orderkey = o_orderkey
        JOIN silver.customer ON o_custkey = c_custkey
        GROUP BY ALL
        """,
    ),
    "local_supplier_volume": (  # query 5
        ["nation"],
        {"revenue": TOTAL},
        f"""
        SELECT o_orderdate AS day, n_name AS nation, {_REVENUE} AS revenue
        FROM silver.orders
        JOIN silver.lineitem ON l_orderkey = o_orderkey
        JOIN silver.customer ON o_custkey = c_custkey
        JOIN silver.supplier ON l_suppkey = s_suppkey AND c_nationkey = s_nationkey
        JOIN silver.nation ON s_nationkey = n_nationkey
        GROUP BY ALL
        """,
    ),
    "volume_shipping": (  # query 7
        ["supplier_nation", "customer_nation"],
        {"revenue": TOTAL},
        f"""
        SELECT l_shipdate AS day, n1.n_name AS supplier_nation, n2.n_name AS customer_nation,
            {_REVENUE} AS revenue
        FROM silver.lineitem
        JOIN silver.orders ON l_orderkey = o_orderkey
        JOIN silver.supplier ON l_suppkey = s_suppkey
        JOIN silver.customer ON o_custkey = c_custkey
        JOIN silver.nation AS n1 ON s_nationkey = n1.n_nationkey
        JOIN silver.nation AS n2 ON c_nationkey = n2.n_nationkey
        GROUP BY ALL
        """,
    ),
    "shipping_modes": (  # query 12, with the specification's limit on the time to ship
        ["mode"],
        {"urgent_lines": int, "late_lines": int},
        """
        SELECT l_shipdate AS day, l_shipmode AS mode,
            count(*) FILTER (WHERE o_orderpriority IN ('1-URGENT', '2-HIGH')) AS urgent_lines,
            count(*) FILTER (WHERE l_commitdate < l_receiptdate) AS late_lines
        FROM silver.lineitem
        JOIN silver.orders ON l_orderkey = o_orderkey
            AND o_orderdate BETWEEN l_shipdate - 121 AND l_shipdate
        GROUP BY ALL
        """,
    ),
    "promotion_effect": (  # query 14
        ["brand"],
        {"promoted": TOTAL, "revenue": TOTAL},
        f"""
        SELECT l_shipdate AS day, p_brand AS brand,
            sum({_NET} * (p_type LIKE 'PROMO%')::INT)::DECIMAL(38, 4) AS promoted,
            {_REVENUE} AS revenue
        FROM silver.lineitem
        JOIN silver.part ON l_partkey = p_partkey
        GROUP BY ALL
        """,
    ),
}


def _schema(columns):
    return pa.DataFrameSchema({name: pa.Column(kind) for name, kind in columns.items()})


def _silver(name):
    is_fact, columns = name in DAYS, COLUMNS[name]
    return lh.Table(
        f"silver.{name}",
        schema=_schema(columns),
        key=KEYS[name],
        inputs=[lh.Source(f"bronze.{name}", columns=columns, cadence="1d" if is_fact else None)],
        sql=f"SELECT {', '.join(columns)} FROM bronze.{name}",
        **({"partition_by": DAYS[name]} if is_fact else {"grain": None}),
    )


silver = [_silver(name) for name in COLUMNS]
gold = [
    lh.Table(
        f"gold.{name}",
        schema=_schema({"day": date, **dict.fromkeys(key, str), **others}),
        key=["day", *key],
        inputs=[table for table in silver if table.name in sql],
        sql=sql,
    )
    for name, (key, others, sql) in GOLD.items()
]
project = lh.Project(gold, name="tpch", start=START)
