{{ config(materialized=env_var("KIND", "incremental"), incremental_strategy="microbatch") }}
SELECT day, country, sum(quantity * unit_price) AS revenue,
  count(DISTINCT invoice_no) AS invoices, count(*) AS lines
FROM {{ ref("sales_lines") }}
GROUP BY day, country
