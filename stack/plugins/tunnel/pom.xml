<?xml version="1.0" encoding="UTF-8"?>
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>

  <parent>
    <groupId>cdcctl</groupId>
    <artifactId>cdcctl-plugins</artifactId>
    <version>0-SNAPSHOT</version>
  </parent>
  <artifactId>cdcctl-tunnel</artifactId>
  <description>Lets a service in a container reach the ports of the host's loopback.</description>
</project>
