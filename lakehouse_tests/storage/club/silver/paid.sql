FROM silver.visits WHERE pence > 0
