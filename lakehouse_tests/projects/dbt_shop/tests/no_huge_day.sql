select * from {{ ref("daily") }} where revenue > 1000
