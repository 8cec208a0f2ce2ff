<?xml version="1.0" encoding="UTF-8"?>
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>

  <parent>
    <groupId>cdcctl</groupId>
    <artifactId>cdcctl-plugins</artifactId>
    <version>0-SNAPSHOT</version>
  </parent>
  <artifactId>cdcctl-flink-python</artifactId>
  <description>Puts a password on the sockets through which a TaskManager serves its Python workers.</description>

  <!-- The versions that flink-python bundles. -->
  <dependencies>
    <dependency>
      <groupId>org.apache.beam</groupId>
      <artifactId>beam-sdks-java-fn-execution</artifactId>
      <version>2.54.0</version>
      <exclusions>
        <exclusion>
          <groupId>*</groupId>
          <artifactId>*</artifactId>
        </exclusion>
      </exclusions>
    </dependency>
    <dependency>
      <groupId>org.apache.beam</groupId>
      <artifactId>beam-vendor-grpc-1_60_1</artifactId>
      <version>0.2</version>
      <exclusions>
        <exclusion>
          <groupId>*</groupId>
          <artifactId>*</artifactId>
        </exclusion>
      </exclusions>
    </dependency>
  </dependencies>
</project>
