{{ config(materialized=env_var("KIND", "incremental"), incremental_strategy="microbatch") }}
SELECT
  day,
  InvoiceNo AS invoice_no,
  upper(StockCode) AS stock_code,
  trim(Description) AS description,
  Quantity::INT AS quantity,
  UnitPrice::DECIMAL(18, 3) AS unit_price,
  InvoiceDate::TIMESTAMP AS invoiced_at,
  CustomerID::DOUBLE::BIGINT AS customer_id,
  Country AS country
FROM {{ ref("sales") }}
WHERE unit_price >= 0
