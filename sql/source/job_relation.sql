-- A table or a view that a job's query names.
SELECT CASE c.relkind WHEN 'v' THEN pg_get_viewdef(c.oid) END AS definition,
       c.relrowsecurity AS has_row_security,
       c.relkind = 'r' AND EXISTS (SELECT FROM pg_inherits WHERE inhparent = c.oid) AS is_inherited
FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
WHERE n.nspname = %s AND c.relname = %s
