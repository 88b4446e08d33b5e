import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import com.fasterxml.jackson.databind.SerializationFeature;
import com.fasterxml.jackson.datatype.jdk8.Jdk8Module;
import com.fasterxml.jackson.datatype.jsr310.JavaTimeModule;
import com.google.gson.JsonElement;
import com.google.gson.JsonObject;
import com.google.protobuf.DescriptorProtos.EnumDescriptorProto;
import com.google.protobuf.DescriptorProtos.UninterpretedOption;
import com.google.protobuf.Message;
import com.google.protobuf.util.JsonFormat;
import java.time.Instant;
import java.time.LocalDate;
import java.time.LocalDateTime;
import java.time.LocalTime;
import java.util.ArrayList;
import java.util.Base64;
import java.util.Date;
import java.util.List;
import java.util.Map;
import java.util.concurrent.TimeUnit;
import org.apache.pulsar.client.api.MessageId;
import org.apache.pulsar.client.api.PulsarClient;
import org.apache.pulsar.client.api.Schema;
import org.apache.pulsar.client.api.schema.SchemaDefinition;
import org.apache.pulsar.client.impl.schema.BytesSchema;
import org.apache.pulsar.common.schema.KeyValue;
import org.apache.pulsar.common.schema.KeyValueEncodingType;
import org.apache.pulsar.common.schema.SchemaInfo;
import org.apache.pulsar.common.schema.SchemaType;

/**
 * Writes and reads objects with the client's own schemas. Objects travel as JSON. A schema is named
 * "INT32", "AVRO:Order" (a class in Models), "PROTOBUF_NATIVE" or "INLINE,STRING,JSON:Order".
 * "PLAIN_JSON:Order" is Schema.JSON(Order.class), with none of the options that the others set.
 * "CONNECT:AVRO:" and a definition in base64 is for bytes from a Kafka Connect converter.
 */
final class Typing {
  private static final ObjectMapper MAPPER =
      new ObjectMapper()
          .registerModule(new JavaTimeModule())
          .registerModule(new Jdk8Module())
          .disable(SerializationFeature.WRITE_DATES_AS_TIMESTAMPS);

  private static final Map<String, Class<?>> PRIMITIVES =
      Map.ofEntries(
          Map.entry("STRING", String.class),
          Map.entry("BYTES", byte[].class),
          Map.entry("BOOL", Boolean.class),
          Map.entry("INT8", Byte.class),
          Map.entry("INT16", Short.class),
          Map.entry("INT32", Integer.class),
          Map.entry("INT64", Long.class),
          Map.entry("FLOAT", Float.class),
          Map.entry("DOUBLE", Double.class),
          Map.entry("DATE", Date.class),
          Map.entry("TIME", java.sql.Time.class),
          Map.entry("TIMESTAMP", java.sql.Timestamp.class),
          Map.entry("INSTANT", Instant.class),
          Map.entry("LOCAL_DATE", LocalDate.class),
          Map.entry("LOCAL_TIME", LocalTime.class),
          Map.entry("LOCAL_DATE_TIME", LocalDateTime.class));

  private Typing() {}

  static Void write(PulsarClient client, JsonObject request) throws Exception {
    String name = request.get("schema").getAsString();
    String topic = request.get("topic").getAsString();
    try (var producer = client.newProducer(schema(name)).topic(topic).create()) {
      for (JsonElement value : request.getAsJsonArray("values")) {
        producer.newMessage().value(object(name, MAPPER.readTree(value.toString()))).send();
      }
    }
    return null;
  }

  /** Each value as JSON text. */
  static List<String> read(PulsarClient client, JsonObject request) throws Exception {
    var builder = client.newReader(schema(request.get("schema").getAsString()));
    builder.topic(request.get("topic").getAsString()).startMessageId(MessageId.earliest);
    var values = new ArrayList<String>();
    try (var reader = builder.create()) {
      while (reader.hasMessageAvailable()) {
        values.add(json(reader.readNext(Witness.PATIENCE_SECONDS, TimeUnit.SECONDS).getValue()));
      }
    }
    return values;
  }

  @SuppressWarnings("unchecked")
  private static Schema<Object> schema(String name) throws ReflectiveOperationException {
    String[] parts = name.split(",");
    Object schema;
    if (parts.length > 1) {
      var encoding = KeyValueEncodingType.valueOf(parts[0]);
      schema = Schema.KeyValue(schema(parts[1]), schema(parts[2]), encoding);
    } else if (name.startsWith("CONNECT:")) {
      schema = converted(SchemaType.valueOf(name.split(":")[1]), name.split(":")[2]);
    } else if (name.startsWith("PLAIN_JSON:")) {
      schema = Schema.JSON(type(name));
    } else if (name.contains(":")) {
      var definition =
          SchemaDefinition.builder().withPojo(type(name)).withJSR310ConversionEnabled(true).build();
      schema = name.startsWith("AVRO") ? Schema.AVRO(definition) : Schema.JSON(definition);
    } else if (name.equals("PROTOBUF_NATIVE")) {
      // A generated class that is on the class path already.
      schema = Schema.PROTOBUF_NATIVE(EnumDescriptorProto.class);
    } else if (name.equals("PROTOBUF")) {
      schema = Schema.PROTOBUF(UninterpretedOption.class);
    } else {
      schema = Schema.class.getField(name).get(null);
    }
    return (Schema<Object>) schema;
  }

  /** As Pulsar's Kafka Connect adaptor declares the bytes that a converter has made. */
  private static Schema<byte[]> converted(SchemaType type, String definition) {
    SchemaInfo info =
        SchemaInfo.builder()
            .name("Kafka")
            .type(type)
            .schema(Base64.getDecoder().decode(definition))
            .properties(Map.of("__AVRO_READ_OFFSET__", type == SchemaType.AVRO ? "5" : "0"))
            .build();
    return new BytesSchema() {
      @Override
      public SchemaInfo getSchemaInfo() {
        return info;
      }
    };
  }

  private static Object object(String name, JsonNode json) throws Exception {
    String[] parts = name.split(",");
    if (json.isNull()) {
      return null;
    }
    if (parts.length > 1) {
      return new KeyValue<>(object(parts[1], json.get("key")), object(parts[2], json.get("value")));
    }
    if (name.startsWith("PROTOBUF")) {
      Message.Builder builder =
          name.equals("PROTOBUF") ? UninterpretedOption.newBuilder() : EnumDescriptorProto.newBuilder();
      JsonFormat.parser().merge(json.toString(), builder);
      return builder.build();
    }
    return name.equals("TIME")
        ? new java.sql.Time(MAPPER.treeToValue(json, Date.class).getTime())
        : MAPPER.treeToValue(json, type(name));
  }

  private static String json(Object value) throws Exception {
    if (value instanceof KeyValue<?, ?> pair) {
      return "{\"key\":%s,\"value\":%s}".formatted(json(pair.getKey()), json(pair.getValue()));
    }
    if (value instanceof Message message) {
      return JsonFormat.printer().preservingProtoFieldNames().print(message);
    }
    return MAPPER.writeValueAsString(value instanceof Date date ? new Date(date.getTime()) : value);
  }

  private static Class<?> type(String name) throws ClassNotFoundException {
    if (name.startsWith("CONNECT:")) {
      return byte[].class;
    }
    return name.contains(":") ? Class.forName("models.Models$" + name.split(":")[1]) : PRIMITIVES.get(name);
  }
}
