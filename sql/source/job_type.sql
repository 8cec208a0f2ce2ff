-- What decides how a job's query treats a type.
SELECT t.typname::text AS name,
       n.nspname::text AS schema,
       CASE WHEN n.nspname = 'pg_catalog' THEN t.typname::text END AS builtin,
       format_type(t.oid, NULL) AS shown,
       t.typcategory::text AS category,
       t.typispreferred AS preferred,
       t.typbasetype AS base,
       t.typtypmod AS modifier,
       t.typarray AS array,
       CASE WHEN t.typinput = 'array_in'::regproc AND t.typdelim = ',' THEN t.typelem ELSE 0 END AS element,
       CASE t.typtype WHEN 'e' THEN ARRAY(SELECT enumlabel::text FROM pg_enum WHERE enumtypid = t.oid ORDER BY enumsortorder)
       END AS labels
FROM pg_type t JOIN pg_namespace n ON n.oid = t.typnamespace
WHERE t.oid = %s::oid
