select id, customer, sku, placed_at, {{ money.pounds("pence") }} as amount, currency, filename as _file_name
from {{ source("till", "orders") }}
where pence >= {{ var("least_amount") }}
