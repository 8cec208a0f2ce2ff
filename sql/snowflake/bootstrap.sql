{% set database = names.database | identifier %}
{% set stamp = "COMMENT = '" ~ names.stamp ~ "'" %}
USE ROLE USERADMIN;
{% for role in names.roles.values() %}
CREATE ROLE IF NOT EXISTS {{ role | identifier }} {{ stamp }};
{% endfor %}
{% for holder, user in names.users.items() %}
CREATE USER IF NOT EXISTS {{ user | identifier }} TYPE = SERVICE DEFAULT_ROLE = {{ names.roles[holder] | identifier }} DEFAULT_SECONDARY_ROLES = () {{ stamp }};
{% endfor %}
{% for user, key in public_keys.items() %}
ALTER USER {{ user | identifier }} SET RSA_PUBLIC_KEY = '{{ key }}';
{% endfor %}

USE ROLE SYSADMIN;
CREATE WAREHOUSE IF NOT EXISTS {{ names.warehouse | identifier }} WAREHOUSE_SIZE = XSMALL GENERATION = '1' AUTO_SUSPEND = 60 AUTO_RESUME = TRUE INITIALLY_SUSPENDED = TRUE {{ stamp }};
CREATE DATABASE IF NOT EXISTS {{ database }} {{ stamp }};
{% for schema in names.schemas %}
CREATE SCHEMA IF NOT EXISTS {{ database }}.{{ schema | identifier }} {{ stamp }};
{% endfor %}

USE ROLE SECURITYADMIN;
{% for role, privileges, kind, name in grants %}
GRANT {{ privileges | join(", ") }} ON {{ kind }} {{ name | map("identifier") | join(".") }} TO ROLE {{ role | identifier }};
{% endfor %}
{% for holder, user in names.users.items() %}
GRANT ROLE {{ names.roles[holder] | identifier }} TO USER {{ user | identifier }};
GRANT ROLE {{ names.roles[holder] | identifier }} TO ROLE SYSADMIN;
{% endfor %}
