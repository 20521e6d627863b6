MODEL (name bronze.sales, kind FULL);

SELECT
  InvoiceNo::TEXT, StockCode::TEXT, Description::TEXT, Quantity::TEXT,
  InvoiceDate::TEXT, UnitPrice::TEXT, CustomerID::TEXT, Country::TEXT,
  filename::TEXT AS delivery
FROM read_csv(
  @files, header = TRUE, auto_detect = FALSE, filename = TRUE,
  columns = {
    'InvoiceNo': 'TEXT', 'StockCode': 'TEXT', 'Description': 'TEXT', 'Quantity': 'TEXT',
    'InvoiceDate': 'TEXT', 'UnitPrice': 'TEXT', 'CustomerID': 'TEXT', 'Country': 'TEXT'
  }
)
