-- What the loader keeps beside the tables in a Postgres warehouse.
CREATE SCHEMA IF NOT EXISTS {{ own }};
-- One row. `pipeline` is NULL once the pipeline that filled these schemas is destroyed.
CREATE TABLE {{ own }}.format (version int NOT NULL, pipeline text);
CREATE TABLE {{ own }}.commit_position (position json NOT NULL, micros bigint) WITH (fillfactor = 10);
INSERT INTO {{ own }}.commit_position VALUES ('{}');
CREATE TABLE {{ own }}.positions (topic text PRIMARY KEY, delivery json NOT NULL) WITH (fillfactor = 50);
CREATE TABLE {{ own }}.layouts (topic text PRIMARY KEY, layout json NOT NULL);
-- The tables that cdcctl made, with the source table's oid and the number of each column that it made.
CREATE TABLE {{ own }}.relations (relation regclass PRIMARY KEY, origin bigint NOT NULL, numbers jsonb NOT NULL);
CREATE TABLE {{ own }}.purges (id text);
CREATE TABLE {{ own }}.standings (
    topic text PRIMARY KEY, table_schema text, table_name text, status text, state text, micros bigint);
CREATE TABLE {{ own }}.history_gaps (table_schema text, table_name text, starts_after timestamptz, ends_at timestamptz);
CREATE VIEW {{ own }}.tables AS
    SELECT table_schema, table_name, CASE status WHEN 'followed' THEN state ELSE status END AS state,
           timestamptz 'epoch' + CASE state WHEN 'live' THEN c.micros ELSE s.micros END * interval '1 microsecond'
               AS committed_at
    FROM {{ own }}.standings AS s, {{ own }}.commit_position AS c;
