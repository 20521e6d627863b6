name: corner_shop
profile: corner_shop
version: "1.0.0"
flags: {send_anonymous_usage_stats: false}
packages-install-path: packages
vars: {least_amount: 0}
models:
  corner_shop:
    staging: {+materialized: view}
    marts: {+materialized: table, +schema: marts, +tags: [finance]}
