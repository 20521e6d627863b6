MODEL (
  name silver.sales_lines,
  kind INCREMENTAL_BY_TIME_RANGE (time_column day),
  end '2011-12-09',
  audits (not_null(columns := (invoice_no, stock_code, quantity, unit_price, country)))
);

WITH typed AS (
  SELECT
    left(InvoiceDate, 10)::DATE AS day,
    InvoiceNo AS invoice_no,
    upper(StockCode) AS stock_code,
    trim(Description) AS description,
    try_cast(Quantity AS INT) AS quantity,
    try_cast(UnitPrice AS DECIMAL(18, 3)) AS unit_price,
    InvoiceDate::TIMESTAMP AS invoiced_at,
    CustomerID::DOUBLE::BIGINT AS customer_id,
    Country AS country
  FROM bronze.sales
)
SELECT * FROM typed
WHERE day BETWEEN @start_date AND @end_date AND unit_price >= 0 AND quantity <> 0
