<!-- The libraries of ReadDelta.java. `make programs` copies them into the virtual environment. -->
<project>
  <modelVersion>4.0.0</modelVersion>
  <groupId>lakehouse</groupId>
  <artifactId>jvm-reader</artifactId>
  <version>1</version>
  <packaging>pom</packaging>
  <dependencies>
    <dependency>
      <groupId>io.delta</groupId>
      <artifactId>delta-kernel-defaults</artifactId>
      <version>4.0.0</version>
    </dependency>
  </dependencies>
</project>
