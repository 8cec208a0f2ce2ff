-- The types of the tables' columns, and the types that those are made of.
WITH RECURSIVE used (oid, made_of) AS (
    SELECT 0::oid, ARRAY(SELECT DISTINCT atttypid FROM pg_attribute
                         WHERE attrelid = ANY (%(tables)s::oid[]) AND attnum > 0 AND NOT attisdropped)
    UNION
    SELECT t.oid, array_remove(ARRAY[t.typbasetype, t.typelem], 0)
        || ARRAY(SELECT rngsubtype FROM pg_range WHERE t.oid IN (rngtypid, rngmultitypid))
        || ARRAY(SELECT atttypid FROM pg_attribute WHERE attrelid = t.typrelid AND attnum > 0 AND NOT attisdropped)
    FROM used JOIN pg_type t ON t.oid = ANY (used.made_of)
)
SELECT t.oid,
       CASE WHEN t.typnamespace = 'pg_catalog'::regnamespace THEN t.typname::text END AS builtin,
       t.typname::text AS name,
       (SELECT nspname::text FROM pg_namespace n WHERE n.oid = t.typnamespace) AS schema_name,
       (SELECT extname::text FROM pg_depend JOIN pg_extension e ON e.oid = refobjid
        WHERE classid = 'pg_type'::regclass AND objid = t.oid AND deptype = 'e') AS extension,
       t.typbasetype AS base,
       format_type(t.typbasetype, t.typtypmod) AS base_sql,
       CASE t.typtype WHEN 'e' THEN ARRAY(SELECT enumlabel::text FROM pg_enum WHERE enumtypid = t.oid ORDER BY enumsortorder)
       END AS ordered_labels,
       t.typtypmod AS modifier,
       CASE WHEN t.typinput = 'array_in'::regproc THEN t.typelem ELSE 0 END AS element,
       CASE WHEN t.typtype = 'b' AND t.typnamespace <> 'pg_catalog'::regnamespace
            THEN t.typnamespace::regnamespace::text END AS operator_schema,
       t.typdelim::text AS delimiter,
       used.made_of,
       ARRAY(SELECT attname::text FROM pg_attribute
             WHERE attrelid = t.typrelid AND attnum > 0 AND NOT attisdropped ORDER BY attnum) AS fields,
       CASE t.typtype
           WHEN 'e' THEN (SELECT json_object_agg(oid, enumlabel ORDER BY oid) FROM pg_enum WHERE enumtypid = t.oid)
           WHEN 'c' THEN json_build_object(t.oid, (
               SELECT concat(array_agg(attnum || ':' || atttypid ORDER BY attnum))
               FROM pg_attribute WHERE attrelid = t.typrelid AND attnum > 0 AND NOT attisdropped))
       END AS spellings,
       CASE t.typtype
           WHEN 'e' THEN (SELECT json_object_agg(oid, xmin::text ORDER BY oid) FROM pg_enum WHERE enumtypid = t.oid)
           WHEN 'c' THEN (SELECT json_build_object(t.oid, relnatts::text) FROM pg_class WHERE oid = t.typrelid)
       END AS versions,
       -- The transaction that gave each label its name, unless that was the command that made the type.
       CASE t.typtype WHEN 'e' THEN (
           SELECT coalesce(json_object_agg(enumlabel, CASE WHEN NOT (e.xmin = d.xmin AND e.cmin = d.cmin)
                                                           THEN e.xmin::text::bigint END ORDER BY e.oid), '{}')
           FROM pg_enum e
           JOIN pg_depend d ON d.classid = 'pg_type'::regclass AND d.objid = t.typarray AND d.deptype = 'i'
           WHERE enumtypid = t.oid)
       END AS labels
FROM used JOIN pg_type t USING (oid)
ORDER BY t.oid
