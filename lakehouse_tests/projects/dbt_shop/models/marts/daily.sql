{{ config(
  materialized="incremental", incremental_strategy="microbatch",
  event_time="day", batch_size="day", begin=env_var("SHOP_BEGIN")
) }}
select placed_at::date as day, count(*) as orders, sum(in_pounds) as revenue
from {{ ref("orders") }} group by all
