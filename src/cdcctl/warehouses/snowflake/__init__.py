"""Raw tables that Snowflake's connector fills, and typed views over them."""
