-- A generated column's expression, and whether cdcctl may work it out again: whether that is sure to give the stored
-- value, and to run no code of anyone's. So it must use only Postgres's own functions, operators and types (whose oids
-- are below 16384), and no text that depends on a setting.
SELECT pg_get_expr(adbin, adrelid),
       NOT EXISTS (
           SELECT FROM pg_depend
           WHERE refclassid IN ('pg_proc'::regclass, 'pg_operator'::regclass, 'pg_type'::regclass) AND refobjid >= 16384
             AND (classid, objid, objsubid) IN (('pg_attrdef'::regclass, d.oid, 0), ('pg_class'::regclass, adrelid, adnum)))
       AND NOT EXISTS (SELECT FROM regexp_matches(adbin::text, ':vartype (\d+)', 'g') m WHERE m[1]::bigint >= 16384)
       AND adbin::text !~ 'XMLEXPR'
       -- bytea, the floats and the geometric types
       AND NOT (adbin::text ~ 'COERCEVIAIO' AND adbin::text ~ 'type (17|60[0-4]|628|70[01]|718)\M')
FROM pg_attrdef d WHERE adrelid = %s::oid AND adnum = %s
