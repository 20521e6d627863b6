-- Its reference fails, so that the lake has a hold which depends on another table.
SELECT id + 8 AS id FROM silver.rooms
