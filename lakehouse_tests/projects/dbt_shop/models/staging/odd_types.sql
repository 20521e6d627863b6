select id, currency::enum('GBP', 'EUR') as currency, json_object('id', id) as payload,
  placed_at - date '2024-01-01' as age, placed_at::time as clock, map {'id': id} as pairs,
  1 / (id - 1) as ratio, [{'at': placed_at}] as visits
from {{ ref("stg_orders") }}
