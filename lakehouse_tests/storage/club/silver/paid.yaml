view: true
