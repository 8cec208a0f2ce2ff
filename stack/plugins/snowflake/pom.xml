<?xml version="1.0" encoding="UTF-8"?>
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>

  <parent>
    <groupId>cdcctl</groupId>
    <artifactId>cdcctl-plugins</artifactId>
    <version>0-SNAPSHOT</version>
  </parent>
  <artifactId>cdcctl-snowflake</artifactId>
  <description>The Avro converter for Snowflake's connector.</description>

  <properties>
    <!-- Only formatted here: the class that it extends comes inside Snowflake's connector, of 164 MB. -->
    <maven.main.skip>true</maven.main.skip>
  </properties>
</project>
