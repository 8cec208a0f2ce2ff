sources:
  - name: shop
    schema: public
    config:
      loaded_at_query: SELECT committed_at FROM _cdc.tables WHERE table_name = '{{ this.identifier }}'
      freshness:
        error_after: { count: 1, period: minute }
    tables:
      - name: orders
        columns:
          - name: order_id
            data_tests: [unique, not_null]
          # It holds at every moment, since the tables stand at one commit of the source.
          - name: customer_id
            data_tests:
              - relationships:
                  arguments: { to: "source('shop', 'customers')", field: customer_id }
      - name: customers
      - name: products
