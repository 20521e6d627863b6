snapshots:
  - name: prices_by_time
    relation: source('stock', 'products')
    config: {unique_key: sku, strategy: timestamp, updated_at: changed_at}
  - name: prices_by_check
    relation: source('stock', 'products')
    config: {unique_key: sku, strategy: check, check_cols: [pence], hard_deletes: invalidate}
