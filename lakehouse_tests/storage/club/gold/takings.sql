SELECT day, sum(pence) AS pence FROM silver.paid GROUP BY 1
