columns: {id: int}
database: {url_env: ROOMS, table: rooms, cursor: id, overlap: 0}
