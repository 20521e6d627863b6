FROM bronze.taps
