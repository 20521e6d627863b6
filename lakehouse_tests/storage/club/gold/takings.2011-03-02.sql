SELECT day, sum(pence + 100) AS pence FROM silver.paid GROUP BY 1
