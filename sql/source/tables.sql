-- One JSON text for each table. Nothing here locks a table, so a long ALTER does not hold it up.
-- A catalog row's xmin is its version: it changes with the row, even if a later change undoes the first.
WITH RECURSIVE tree (root, oid, attached_in, bounds) AS (
    SELECT oid, oid, '', '[]'::jsonb FROM pg_class WHERE oid = ANY (%(tables)s::oid[])
    UNION ALL
    SELECT tree.root, i.inhrelid, concat(tree.attached_in, '/', i.inhparent, ':', i.xmin), tree.bounds || coalesce((
        SELECT jsonb_build_array(jsonb_build_array(a.attname, bound))
        FROM pg_partitioned_table p
        JOIN pg_attribute a ON a.attrelid = p.partrelid AND a.attnum = p.partattrs[0]
        JOIN pg_opclass o ON o.oid = p.partclass[0] AND o.opcdefault
        CROSS JOIN pg_get_expr(c.relpartbound, 0) AS bound
        WHERE p.partrelid = tree.oid AND p.partcollation[0] IN (0, 100) AND bound COLLATE "C" ~ '^[ -~]*$'), '[]')
    FROM tree JOIN pg_inherits i ON i.inhparent = tree.oid AND NOT i.inhdetachpending
    JOIN pg_class c ON c.oid = i.inhrelid AND c.relispartition
),
indexes AS (
    SELECT i.indrelid, i.indexrelid, i.indisprimary, i.indisreplident, ARRAY(
        SELECT a.attname::text
        FROM unnest(i.indkey) WITH ORDINALITY k (attnum, place)
        JOIN pg_attribute a ON a.attrelid = i.indrelid AND a.attnum = k.attnum
        WHERE k.place <= i.indnkeyatts AND a.attnotnull AND NOT EXISTS (
            SELECT FROM pg_constraint
            WHERE conrelid = i.indrelid AND contype = 'n' AND NOT convalidated AND a.attnum = ANY (conkey))
        ORDER BY k.place) AS columns, i.indnkeyatts, i.indisexclusion
    FROM pg_index i
    WHERE i.indrelid IN (SELECT oid FROM tree)
      AND i.indisunique AND i.indimmediate AND i.indisvalid AND i.indpred IS NULL
),
keys AS (
    SELECT indrelid,
           min(columns) FILTER (WHERE indisprimary) AS primary_key,
           min(columns) FILTER (WHERE indisreplident) AS identity_index,
           bool_or(indisexclusion) FILTER (WHERE indisprimary OR indisreplident) AS unordered,
           min((SELECT min(oid) FROM pg_constraint WHERE conrelid = indrelid AND contype = 'p')) AS primary_key_id,
           array_agg((SELECT quote_ident(relname) FROM pg_class WHERE oid = indexrelid) ORDER BY indexrelid) AS names
    FROM indexes WHERE cardinality(columns) = indnkeyatts GROUP BY indrelid
),
parts AS (
    SELECT tree.root, json_agg(json_build_object(
        'oid', c.oid::bigint,
        'sql_schema', quote_ident(n.nspname),
        'sql_name', format('%%I.%%I', n.nspname, c.relname),
        'file', c.relfilenode::bigint,
        'toast', c.reltoastrelid::bigint,
        'attached_in', tree.attached_in,
        'bounds', tree.bounds,
        'moved_in', (SELECT min(xmin::text) FROM pg_depend WHERE classid = 'pg_class'::regclass AND objid = c.oid
                     AND objsubid = 0 AND refclassid = 'pg_namespace'::regclass),
        'full_identity', c.relreplident = 'f',
        'unordered_key', k.unordered IS TRUE,
        'identity', coalesce(CASE WHEN c.relreplident = 'i' THEN k.identity_index
                                  WHEN c.relreplident <> 'n' THEN k.primary_key END, '{}'),
        'identity_id', k.primary_key_id::bigint,
        'unique_indexes', coalesce(k.names, '{}'),
        'logged', c.relkind = 'r' AND c.relpersistence = 'p',
        'owned', pg_has_role(c.relowner, 'USAGE'),
        'owner', (SELECT quote_ident(rolname) FROM pg_roles WHERE oid = c.relowner),
        'owner_is_superuser', (SELECT rolsuper FROM pg_roles WHERE oid = c.relowner),
        'readable', has_any_column_privilege(c.oid, 'SELECT') IS TRUE AND has_schema_privilege(n.oid, 'USAGE') IS TRUE,
        'unreadable', CASE WHEN NOT has_table_privilege(c.oid, 'SELECT') THEN ARRAY(
            SELECT attname FROM pg_attribute WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped
            AND NOT has_column_privilege(c.oid, attnum, 'SELECT') ORDER BY attnum) END,
        'row_security', c.relrowsecurity AND row_security_active(c.oid),
        'missing', a.missing,
        'altered_in', a.altered_in
    ) ORDER BY c.oid) AS parts
    FROM tree
    JOIN pg_class c ON c.oid = tree.oid AND c.relkind <> 'p'
    JOIN pg_namespace n ON n.oid = c.relnamespace
    LEFT JOIN keys k ON k.indrelid = c.oid
    CROSS JOIN LATERAL (
        SELECT coalesce(json_object_agg(attname, array_to_string(attmissingval, '') ORDER BY attnum)
                        FILTER (WHERE atthasmissing), '{}') AS missing,
               coalesce(json_object_agg(attname, xmin::text ORDER BY attnum), '{}') AS altered_in
        FROM pg_attribute WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped) a
    GROUP BY tree.root
),
partition_keys AS (
    SELECT tree.root, array_agg(DISTINCT coalesce(a.attname::text, '')) AS columns
    FROM tree
    JOIN pg_partitioned_table p ON p.partrelid = tree.oid
    CROSS JOIN unnest(p.partattrs) k (attnum)
    LEFT JOIN pg_attribute a ON a.attrelid = tree.oid AND a.attnum = k.attnum
    GROUP BY tree.root
)
SELECT c.oid, json_build_object(
    'oid', c.oid::bigint,
    'schema_name', n.nspname,
    'name', c.relname,
    'sql_name', format('%%I.%%I', n.nspname, c.relname),
    'last_column_number', c.relnatts,
    'full_identity', c.relreplident = 'f',
    'row_security', c.relrowsecurity AND row_security_active(c.oid),
    'primary_key', coalesce(k.primary_key, '{}'),
    'partitioned_by', coalesce(pk.columns, '{}'),
    'parts', coalesce(parts.parts, '[]'),
    'columns', (
        SELECT coalesce(json_agg(json_build_object(
            'number', a.attnum,
            'name', a.attname,
            'type_oid', a.atttypid::bigint,
            'type_modifier', a.atttypmod,
            'length', a.attlen,
            'sql_type', format_type(a.atttypid, a.atttypmod),
            'collation', CASE WHEN a.attcollation NOT IN (0, 100) THEN a.attcollation::regcollation::text END,
            'virtual', a.attgenerated = 'v',
            'inputs', CASE WHEN a.attgenerated = '' THEN '{}' ELSE ARRAY(
                SELECT (regexp_matches(adbin::text, ':varattno (\d+)', 'g'))[1]::int
                FROM pg_attrdef WHERE adrelid = c.oid AND adnum = a.attnum) END,
            'expression', CASE WHEN a.attgenerated <> '' THEN (
                SELECT md5(adbin::text) FROM pg_attrdef WHERE adrelid = c.oid AND adnum = a.attnum) END
        ) ORDER BY a.attnum), '[]')
        FROM pg_attribute a WHERE a.attrelid = c.oid AND a.attnum > 0 AND NOT a.attisdropped)
)::text
FROM pg_class c
JOIN pg_namespace n ON n.oid = c.relnamespace
LEFT JOIN keys k ON k.indrelid = c.oid
LEFT JOIN parts ON parts.root = c.oid
LEFT JOIN partition_keys pk ON pk.root = c.oid
WHERE c.oid = ANY (%(tables)s::oid[])
