"""Real errors have a type and attributes that say what they are about, in any process."""

import pickle
from datetime import date

import pandera.polars as pa
import pytest

import lakehouse as lh
from lakehouse.errors import DamagedFileError, DeclarationError, NotFoundError, UsageError
from lakehouse_tests.lakes import GOLD, schema
from lakehouse_tests.orders import ORDERS, SOURCE, orders


@pytest.fixture(params=["as raised", "after pickling"])
def caught(request):
    """Call a function and return its error, which in one variant has been through pickle."""

    def call(function, *arguments, **options):
        with pytest.raises(lh.LakehouseError) as raised:
            function(*arguments, **options)
        if request.param == "as raised":
            return raised.value
        copy = pickle.loads(pickle.dumps(raised.value))
        assert str(copy) == str(raised.value)
        return copy

    return call


@pytest.fixture
def lake(shop):
    shop.trade(1)
    shop.build()
    return shop.home / "lake"


def facts(error):
    return type(error), error.table, error.column, error.value


def project_of(table):
    return lh.Project([table], start="2011-03-01", end="2011-03-10")


def test_an_unknown_table_in_a_selection(caught):
    error = caught(project_of(orders()).select, ["silver.order"])
    assert facts(error) == (NotFoundError, None, None, "silver.order")
    assert str(error) == "There is no table silver.order. Did you mean silver.orders?"


def test_an_unknown_table_in_a_release(caught, lake):
    error = caught(lh.open_release(lake=lake).polars, "gold.nothing")
    assert facts(error) == (UsageError, "gold.nothing", None, None)


def test_an_unknown_release(caught, lake):
    assert facts(caught(lh.open_release, 99, lake=lake)) == (UsageError, None, None, 99)


def test_an_unknown_input(caught):
    table = lh.Table("gold.t", schema=schema(day=date), inputs=["silver.gone"], sql="SELECT 1")
    assert facts(caught(project_of, table)) == (DeclarationError, "gold.t", None, "silver.gone")


def test_a_source_column_of_a_type_that_the_lake_cannot_hold(caught):
    error = caught(lh.Source, "bronze.t", columns={"photo": object})
    assert facts(error) == (DeclarationError, "bronze.t", "photo", None)


def test_a_schema_column_with_a_default(caught):
    columns = schema(day=date, amount=pa.Column(int, default=0))
    sql = "SELECT placed::DATE AS day, amount FROM bronze.orders"
    table = lh.Table(ORDERS, schema=columns, inputs=[SOURCE], sql=sql)
    error = caught(lh.trial, project_of(table), table, {})
    assert facts(error) == (DeclarationError, ORDERS, "amount", None)


@pytest.mark.parametrize(
    ("setting", "value"),
    [("cadence", "daily"), ("days_off", "caturday"), ("encoding", "klingon"), ("format", "pdf")],
)
def test_a_bad_setting_of_a_source(caught, setting, value):
    error = caught(lh.Source, "bronze.t", columns={"id": int}, **{setting: value})
    assert facts(error) == (DeclarationError, "bronze.t", None, value)


def test_a_bad_grain(caught):
    error = caught(orders, grain="fortnight")
    assert facts(error) == (DeclarationError, ORDERS, None, "fortnight")


@pytest.mark.parametrize(
    ("clause", "value", "message"),
    [
        ("max_invalid", 5, "max_invalid=5 is not a valid share"),
        ("freshness", "soon", "'soon' is not a valid duration"),
        ("drill_every", "often", "'often' is not a valid duration"),
        ("until", "2011-02-30", "until='2011-02-30' is not a valid date"),
        ("ready_by", "25:00", "ready_by='25:00' is not a valid time of day"),
    ],
)
def test_a_bad_value_in_a_contract_has_no_table_yet(caught, clause, value, message):
    error = caught(lh.Contract, **{clause: value})
    assert facts(error) == (DeclarationError, None, None, value)
    assert message in str(error)


def test_a_database_url_in_place_of_its_variable_is_not_kept(caught):
    url = "postgresql://me:secret@localhost/shop"
    error = caught(lh.Database, url_env=url, table="t", cursor="id", overlap=0)
    assert facts(error) == (DeclarationError, None, None, None)
    assert "secret" not in str(error)


def test_a_damaged_manifest(caught, lake):
    manifest = max(lake.glob("_releases/*.json"))
    manifest.write_bytes(b"{")
    error = caught(lh.open_release, lake=lake)
    assert facts(error) == (DamagedFileError, None, None, str(manifest))


def test_a_damaged_page_names_its_table(caught, shop, lake):
    page = lake / shop.state(GOLD).header.pages["partitions"][0]
    page.write_bytes(b"not gzip")
    error = caught(lh.open_release(lake=lake).polars, GOLD)
    assert facts(error) == (DamagedFileError, GOLD, None, str(page))


def test_a_wrong_address_is_shown_without_its_secret(shop):
    ran = shop.cli("status", LAKEHOUSE_LAKE="s3://key:hunter2@lakes/shop")
    assert ran.status == 2
    assert "LAKEHOUSE_LAKE=s3://...@lakes/shop is not valid" in ran.err
