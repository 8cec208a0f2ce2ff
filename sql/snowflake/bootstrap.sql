{% set database = names.database | identifier %}
{% set views = database ~ "." ~ names.schema | identifier %}
{% set raw = database ~ "." ~ names.raw_schema | identifier %}
{% set warehouse = names.warehouse | identifier %}
{% set sink = names.roles.sink | identifier %}
{% set owner = names.roles.owner | identifier %}
{% set reader = names.reader_role | identifier %}
{% set stamp = "COMMENT = '" ~ names.stamp ~ "'" %}
USE ROLE USERADMIN;
{% for role in (sink, owner, reader) %}
CREATE ROLE IF NOT EXISTS {{ role }} {{ stamp }};
{% endfor %}
{% for holder, user in names.users.items() %}
CREATE USER IF NOT EXISTS {{ user | identifier }} TYPE = SERVICE DEFAULT_ROLE = {{ names.roles[holder] | identifier }} DEFAULT_SECONDARY_ROLES = () {{ stamp }};
{% endfor %}
{% for user, key in public_keys.items() %}
ALTER USER {{ user | identifier }} SET RSA_PUBLIC_KEY = '{{ key }}';
{% endfor %}

USE ROLE SYSADMIN;
CREATE WAREHOUSE IF NOT EXISTS {{ warehouse }} WAREHOUSE_SIZE = XSMALL GENERATION = '1' AUTO_SUSPEND = 60 AUTO_RESUME = TRUE INITIALLY_SUSPENDED = TRUE {{ stamp }};
CREATE DATABASE IF NOT EXISTS {{ database }} {{ stamp }};
CREATE SCHEMA IF NOT EXISTS {{ views }} {{ stamp }};
CREATE SCHEMA IF NOT EXISTS {{ raw }} {{ stamp }};

USE ROLE SECURITYADMIN;
{% for role, privileges, kind, name in grants %}
GRANT {{ privileges | join(", ") }} ON {{ kind }} {{ name | map("identifier") | join(".") }} TO ROLE {{ role | identifier }};
{% endfor %}
GRANT ROLE {{ sink }} TO USER {{ names.users.sink | identifier }};
GRANT ROLE {{ owner }} TO USER {{ names.users.owner | identifier }};
GRANT ROLE {{ reader }} TO USER {{ names.users.owner | identifier }};
{% for role in (sink, owner, reader) %}
GRANT ROLE {{ role }} TO ROLE SYSADMIN;
{% endfor %}
