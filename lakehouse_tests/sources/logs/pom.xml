<project>
  <!-- The libraries of the Kafka broker that the tests start. `make programs` fetches them. -->
  <modelVersion>4.0.0</modelVersion>
  <groupId>lakehouse</groupId>
  <artifactId>kafka-broker</artifactId>
  <version>1</version>
  <dependencies>
    <dependency>
      <groupId>org.apache.kafka</groupId>
      <artifactId>kafka_2.13</artifactId>
      <version>4.4.0</version>
    </dependency>
  </dependencies>
</project>
