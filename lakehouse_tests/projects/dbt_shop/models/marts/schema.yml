groups: [{name: books, owner: {email: books@example.com}}]
exposures:
  - {name: morning_report, type: dashboard, owner: {name: books}, depends_on: ["ref('daily')"]}
models:
  - name: orders
    description: Each order, in pounds.
    config: {group: books}
    columns:
      - {name: in_pounds, description: At the seed's rate.}
      - {name: id, data_tests: [unique, not_null]}
      - name: customer
        data_tests:
          - relationships:
              arguments: {to: "ref('customers')", field: id}
              config: {warn_if: ">0", error_if: ">1"}
  - name: customers
    config: {contract: {enforced: true}}
    columns:
      - {name: id, data_type: integer, constraints: [{type: primary_key}]}
      - {name: name, data_type: varchar}
      - {name: days_with_us, data_type: bigint}
