select min(currency)::text as first_listed, min(json_array(payload)::text) as nested,
  epoch(max(age)) as oldest, hour(min(clock)) as opens, sum(pairs['id']) as ids, max(ratio) as ratio,
  min(visits[1].at) as first_visit
from {{ ref("odd_types") }}
