MODEL (
  name gold.daily_revenue,
  kind INCREMENTAL_BY_TIME_RANGE (time_column day),
  end '2011-12-09',
  audits (unique_combination_of_columns(columns := (day, country)))
);

SELECT
  day,
  country,
  sum(quantity * unit_price)::DECIMAL(18, 3) AS revenue,
  count(DISTINCT invoice_no) AS invoices,
  count(*) AS lines
FROM silver.sales_lines
WHERE day BETWEEN @start_date AND @end_date
GROUP BY day, country
