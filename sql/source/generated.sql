-- A generated column's expression, and whether working it out again is sure to give the stored value.
-- It is not if it uses a function or an operator that can be replaced, or text that depends on a setting.
SELECT pg_get_expr(adbin, adrelid),
       NOT EXISTS (
           SELECT FROM pg_depend
           WHERE refclassid IN ('pg_proc'::regclass, 'pg_operator'::regclass)
             AND (classid, objid, objsubid) IN (('pg_attrdef'::regclass, d.oid, 0), ('pg_class'::regclass, adrelid, adnum)))
       AND adbin::text !~ 'XMLEXPR'
       -- bytea, the floats and the geometric types
       AND NOT (adbin::text ~ 'COERCEVIAIO' AND adbin::text ~ 'type (17|60[0-4]|628|70[01]|718)\M')
FROM pg_attrdef d WHERE adrelid = %s::oid AND adnum = %s
