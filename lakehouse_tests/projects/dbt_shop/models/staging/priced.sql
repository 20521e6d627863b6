{{ config(materialized="ephemeral") }}
select o.*, amount * rate as in_pounds
from {{ ref("stg_orders") }} as o join {{ ref("rates") }} using (currency)
