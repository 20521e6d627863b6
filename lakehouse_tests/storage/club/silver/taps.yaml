key: id
