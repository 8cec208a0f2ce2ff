-- The relations in a publication whose UPDATE and DELETE Postgres refuses, since they are published.
SELECT c.oid, c.oid::regclass::text
FROM pg_publication p JOIN pg_publication_rel r ON r.prpubid = p.oid JOIN pg_class c ON c.oid = r.prrelid
WHERE p.pubname = %s AND c.relkind = 'r' AND CASE c.relreplident
    WHEN 'f' THEN EXISTS (SELECT FROM pg_attribute WHERE attrelid = c.oid AND attgenerated = 'v' AND NOT attisdropped)
    WHEN 'n' THEN true
    ELSE NOT EXISTS (
        SELECT FROM pg_index
        WHERE indrelid = c.oid AND indimmediate AND indisvalid
          AND CASE c.relreplident WHEN 'i' THEN indisreplident ELSE indisprimary END)
END
