<!-- Names the jars of a Pulsar broker. programs.py sets pulsar.version and pulsar.major. -->
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>offloader</groupId>
  <artifactId>local-pulsar</artifactId>
  <version>0</version>
  <packaging>pom</packaging>

  <dependencyManagement>
    <dependencies>
      <dependency>
        <groupId>org.apache.pulsar</groupId>
        <artifactId>pulsar</artifactId>
        <version>${pulsar.version}</version>
        <type>pom</type>
        <scope>import</scope>
      </dependency>
    </dependencies>
  </dependencyManagement>

  <dependencies>
    <dependency>
      <groupId>org.apache.pulsar</groupId>
      <artifactId>pulsar-broker</artifactId>
      <version>${pulsar.version}</version>
    </dependency>
  </dependencies>

  <profiles>
    <profile>
      <id>pulsar-5</id>
      <activation>
        <property>
          <name>pulsar.major</name>
          <value>5</value>
        </property>
      </activation>
      <dependencies>
        <dependency>
          <groupId>org.apache.pulsar</groupId>
          <artifactId>pulsar-broker</artifactId>
          <version>${pulsar.version}</version>
          <exclusions>
            <!-- For its test jar, which does not resolve. The library itself follows. -->
            <exclusion>
              <groupId>org.apache.distributedlog</groupId>
              <artifactId>distributedlog-core</artifactId>
            </exclusion>
          </exclusions>
        </dependency>
        <dependency>
          <groupId>org.apache.distributedlog</groupId>
          <artifactId>distributedlog-core</artifactId>
          <version>4.18.2</version>
          <exclusions>
            <!-- The broker brings newer ones. -->
            <exclusion>
              <groupId>org.apache.zookeeper</groupId>
              <artifactId>*</artifactId>
            </exclusion>
            <exclusion>
              <groupId>org.slf4j</groupId>
              <artifactId>*</artifactId>
            </exclusion>
          </exclusions>
        </dependency>
        <!-- Maven would pick an older one than the rest of Jackson needs. -->
        <dependency>
          <groupId>com.fasterxml.jackson.core</groupId>
          <artifactId>jackson-annotations</artifactId>
          <version>2.21</version>
        </dependency>
      </dependencies>
    </profile>
  </profiles>
</project>
