FROM bronze.rooms
