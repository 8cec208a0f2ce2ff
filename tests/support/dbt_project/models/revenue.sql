{{ config(materialized='table') }}
SELECT category, sum(total_amount) AS revenue FROM {{ ref('sales') }} GROUP BY category
