-- Revenue by category and minute. It follows later changes to old orders too.
SELECT category,
       window_start,
       window_start + interval '1 minute' AS window_end,
       sum(total_amount) AS total_revenue,
       count(*) AS order_count
FROM (
    SELECT p.category, date_trunc('minute', o.updated_at) AS window_start, o.total_amount
    FROM orders AS o
    JOIN products AS p ON p.product_id = o.product_id
    WHERE o.status = 'completed'
) AS completed
GROUP BY category, window_start
