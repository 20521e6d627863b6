select customer
{% for currency in values_of(ref("stg_orders"), "currency") %}
  , sum(amount) filter (currency = '{{ currency }}') as "In {{ currency }}"
{% endfor %}
from {{ ref("stg_orders") }} group by all
