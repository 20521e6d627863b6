"""Totals as pivot tables, ledgers and databases write them, and rows that only resemble them."""

from datetime import date

import pytest

from lakehouse.sources.formats.limits import AmbiguousError
from lakehouse_tests.sources.reading import read, workbook

TYPES = {"id": int, "qty": int, "n": float, "day": date}
SALES = "region,item,n N,a,10 N,b,20 S,a,5 S,b,7"


def lines_of(table):
    """Split a table that has a space between lines, `_` for a space, and `!` before a non-row."""
    lines = [line.replace("_", " ") for line in table.split()]
    rows = [n for n, line in enumerate(lines[1:], start=2) if not line.startswith("!")]
    columns = {name: TYPES.get(name, str) for name in lines[0].split(",")}
    return "".join(f"{line.lstrip('!')}\n" for line in lines), columns, rows


@pytest.mark.parametrize(
    "table",
    [
        *(
            f"{SALES} !{label},,42"
            for label in ("All", "GrandTotal", "Gesamtergebnis", "Общий_итог", "総計", "Total-UK")
        ),
        f"{SALES} !Total_for_Acme_Holdings_International_Trading_Limited,,42",
        f"{SALES} !Total,--,42",
        f"{SALES} !TRL,4,42",
        f"{SALES} !Total,,42 !Average,,10.5",
        f"{SALES} !,, !No_filters_applied,,",
        "region,item,n N,a,10 N,b,20 !N,,30 S,a,5 !S,,5 !,,35",
        "region,item,n N,a,10 N,b,20 !,,30 S,a,5 S,b,7 !,,12",
        "region,item,n N,a,10 N,b,20 !N,Result,30 S,a,5 !S,Result,5 !Overall_Result,,35",
        "region,item,n !N_Total,,30 N,a,10 N,b,20 !S_Total,,12 S,a,5 S,b,7",
        "region,item,n !Total,,30 N,a,10 N,b,20 !Total,,30",
        "region,item,n N,a,10.33 N,b,20.33 S,a,5.33 !Report_Total,,36.00",
        "region,item,n N,a,10 N,b,-10 !Total,,0",
        "item,n a,10 b,20 !N_Total,30 c,5 !S_Total,5 !Grand_Total,35",
        "a,b,c,n X,N,a,1 X,N,b,2 !X,N_Total,,3 !X_Total,,,3 Y,N,a,4 !Y,N_Total,,4 Y,S,a,9"
        " !Y,S_Total,,9 !Y_Total,,,13 !Grand_Total,,,16",
        "day,item,n !Opening_balance,,90 2026-03-01,a,10 !,Closing_balance,100",
        "region,item,n !------,----,- N,a,10",
        "id,qty,n 7,1,2.5 8,4,3 !,5,5.5",
        "item,share,n a,25%,1 b,75%,3 !,100%,4",
        "region,item,amount N,a,1 S,b,3 !Total,,4",
        "region,item,n !Total,,0",
        "region,item,n N,a,5 !,,5",
        f"{SALES} !Total,42",
        "day,item,n 2026-03-01,a,1 !,Ending_balance_as_of_31/03/2026,9",
        "a,b x,y z,w !Generated_by_SAP,",
        # These have only rows.
        "day,item,n 2026-03-01,Opening_balance,90 2026-03-01,a,10",
        "id,item,note,qty 1,Soap,x,1 2,Colgate_Total,,1 3,Brush,y,4",
        "id,item,note,n 7,Rice,x,2.5 7,Dim_Sum,,6 7,Tea,y,4",
        "id,item,n 1,a,10 2,b,7 3,Total_Energies,44",
        "id,item,n 1,a,10 2,b,7 3,,99",
        "id,item 1,a 2,b 3,",
        "status,n New,1 Exported,",
        "id,item,n 1,a,10 2,b,7 3,Records,2",
        "id,kind,n 1,partial,10 2,total,7 3,partial,2 4,total,1",
        "item,note,n a,x,1 b,y,2 End_of_Line_Ltd,,",
        "item,note,qty a,x,1 b,x,1 c,,2 d,x,5 e,,3",
    ],
)
def test_only_the_rows_are_read(table):
    content, columns, rows = lines_of(table)
    found = read("a.csv", content, columns)
    assert (found.lines, found.problems) == (rows, {})


@pytest.mark.parametrize(
    "table",
    [
        f"{SALES} !Everything,,42",
        f"{SALES} !Report_Total,,50",
        f"{SALES} !Total_debits,,30 !Total_credits,,12 !Net,,18",
        f"{SALES} !,Subtotal,42 !,VAT,8.40 !,Total,50.40",
        "item,note,qty Rice,x,2 !Dim_Sum,,2 Tea,y,4",
        "day,item,n !,Opening_balance,9 2026-03-01,a,1 2026-03-01,b,2 !2026-03-02,Total_Oil,3",
    ],
)
def test_a_doubtful_total_is_held_until_a_setting_decides(table):
    content, columns, rows = lines_of(table)
    with pytest.raises(AmbiguousError, match="totals='skip'"):
        read("a.csv", content, columns)
    assert read("a.csv", content, columns, totals="skip").lines == rows
    assert len(read("a.csv", content, columns, totals="keep").lines) == content.count("\n") - 1


def test_a_total_whose_formula_has_no_value_is_left_out():
    content = workbook(data=[["item", "n"], ["a", 1], ["b", 2], ["Total", "=SUM(B2:B3)"]])
    found = read("a.xlsx", content, {"item": str, "n": int})
    assert (found.rows, found.problems) == ([("a", 1), ("b", 2)], {})
