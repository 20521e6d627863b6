sources:
  - name: till
    tables:
      - name: orders
        config:
          meta: {external_location: "read_csv('files/*.csv', filename = true)"}
          loaded_at_field: placed_at
          freshness: {warn_after: {count: 12, period: hour}}
  - name: stock
    tables:
      - name: products
        columns: [{name: sku, data_tests: [unique]}]
  - name: crm
    database: crm
    schema: main
    tables: [{name: customers}]
