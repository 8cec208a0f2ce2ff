<?xml version="1.0" encoding="UTF-8"?>
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>

  <groupId>cdcctl</groupId>
  <artifactId>cdcctl-plugins</artifactId>
  <version>0-SNAPSHOT</version>
  <packaging>pom</packaging>
  <description>
    Formats, lints and tests the plugins. The jars that run are not built here: cdcctl compiles each module's src/main
    with javac, against the packages of stack/packages.toml, so that code can use no other library.
  </description>

  <modules>
    <module>connect</module>
    <module>flink</module>
    <module>flink-login</module>
    <module>flink-python</module>
    <module>kafka</module>
    <module>snowflake</module>
    <module>tunnel</module>
  </modules>

  <properties>
    <project.build.sourceEncoding>UTF-8</project.build.sourceEncoding>
    <maven.compiler.release>17</maven.compiler.release>

    <!-- As in stack/packages.toml. PinnedVersionsTest compares them. -->
    <avro.version>1.12.2</avro.version>
    <debezium.version>3.7.1.Final</debezium.version>
    <flink.version>2.2.1</flink.version>
    <flink-avro.version>2.2.0</flink-avro.version>
    <flink-kafka.version>5.0.0-2.2</flink-kafka.version>
    <kafka.version>4.4.0</kafka.version>
  </properties>

  <dependencies>
    <dependency>
      <groupId>org.junit.jupiter</groupId>
      <artifactId>junit-jupiter</artifactId>
      <version>6.1.3</version>
      <scope>test</scope>
    </dependency>
  </dependencies>

  <build>
    <plugins>
      <plugin>
        <groupId>com.diffplug.spotless</groupId>
        <artifactId>spotless-maven-plugin</artifactId>
        <version>3.11.0</version>
        <configuration>
          <java>
            <palantirJavaFormat>
              <version>2.103.0</version>
            </palantirJavaFormat>
          </java>
        </configuration>
        <executions>
          <execution>
            <phase>validate</phase>
            <goals>
              <goal>check</goal>
            </goals>
          </execution>
        </executions>
      </plugin>
      <plugin>
        <artifactId>maven-resources-plugin</artifactId>
        <version>3.5.0</version>
      </plugin>
      <plugin>
        <artifactId>maven-compiler-plugin</artifactId>
        <version>3.16.0</version>
        <configuration>
          <proc>none</proc>
          <failOnWarning>true</failOnWarning>
          <compilerArgs>
            <!-- Left out: faults of the libraries' jars, and of the `close` that Debezium's interfaces declare. -->
            <arg>-Xlint:all,-classfile,-path,-try</arg>
          </compilerArgs>
        </configuration>
      </plugin>
      <plugin>
        <artifactId>maven-surefire-plugin</artifactId>
        <version>3.6.1</version>
        <configuration>
          <systemPropertyVariables>
            <repository>${project.basedir}/../../..</repository>
          </systemPropertyVariables>
        </configuration>
      </plugin>
    </plugins>
  </build>
</project>
