corner_shop:
  target: dev
  outputs:
    dev:
      type: duckdb
      path: "{{ env_var('SHOP_WAREHOUSE', 'warehouse.duckdb') }}"
      attach: [{path: crm.duckdb, read_only: true}]
