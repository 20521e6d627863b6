contract:
  references: {id: silver.taps}
  severity: {references: error}
