select {{ source("crm", "customers") }}.id, name, current_date - joined as days_with_us
from {{ source("crm", "customers") }}
