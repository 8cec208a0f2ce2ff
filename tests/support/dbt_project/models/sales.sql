SELECT order_id, category, total_amount
FROM {{ source('shop', 'orders') }} JOIN {{ source('shop', 'products') }} USING (product_id)
WHERE status = 'completed'
