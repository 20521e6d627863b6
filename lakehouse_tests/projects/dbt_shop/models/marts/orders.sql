{{ config(materialized="incremental", unique_key="id", alias="Fact_Orders") }}
select id, customer, sku, placed_at, in_pounds from {{ ref("priced") }}
{% if is_incremental() %}where placed_at > (select max(placed_at) from {{ this }}){% endif %}
