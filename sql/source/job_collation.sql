-- How a collation compares text. The catalog's columns differ by version, so they are read as JSON.
SELECT deterministic,
       coalesce(CASE provider WHEN 'c' THEN libc_locale ELSE other_locale END, libc_locale) AS locale,
       provider = 'b' OR (provider = 'c' AND libc_locale ~* '^(C|POSIX|C\.UTF-?8)$') AS by_code_point
FROM (
    SELECT c.collisdeterministic,
           CASE c.collprovider WHEN 'd' THEN coalesce(d ->> 'datlocprovider', 'c') ELSE c.collprovider::text END,
           CASE c.collprovider WHEN 'd' THEN d ->> 'datcollate' ELSE c.collcollate::text END,
           CASE c.collprovider WHEN 'd' THEN coalesce(d ->> 'datlocale', d ->> 'daticulocale') ELSE c.collname::text END
    FROM pg_collation c, (SELECT to_jsonb(pg_database) FROM pg_database WHERE datname = current_database()) AS own (d)
    WHERE c.oid = %s::regcollation
) AS found (deterministic, provider, libc_locale, other_locale)
