renamed_from: gold.income
contract:
  checks:
    has_visits: FROM gold.takings ANTI JOIN silver.visits USING (day)
