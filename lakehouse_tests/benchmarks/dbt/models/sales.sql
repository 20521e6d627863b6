{{ config(materialized="table") }}
SELECT *, left(InvoiceDate, 10)::DATE AS day
FROM read_csv(
  '{{ env_var("SALES") }}/*.csv*', header = TRUE, auto_detect = FALSE,  columns = {
    'InvoiceNo': 'TEXT', 'StockCode': 'TEXT', 'Description': 'TEXT', 'Quantity': 'TEXT',
    'InvoiceDate': 'TEXT', 'UnitPrice': 'TEXT', 'CustomerID': 'TEXT', 'Country': 'TEXT'
  }
)
