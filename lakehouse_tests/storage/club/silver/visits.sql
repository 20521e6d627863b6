FROM bronze.visits
