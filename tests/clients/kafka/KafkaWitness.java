import com.google.gson.Gson;
import com.google.gson.GsonBuilder;
import com.google.gson.JsonObject;
import com.google.gson.JsonParser;
import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.io.PrintStream;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Collection;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.TreeMap;
import javax.security.auth.callback.Callback;
import javax.security.auth.login.AppConfigurationEntry;
import org.apache.kafka.clients.consumer.ConsumerRebalanceListener;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.security.auth.AuthenticateCallbackHandler;
import org.apache.kafka.common.security.oauthbearer.OAuthBearerToken;
import org.apache.kafka.common.security.oauthbearer.OAuthBearerTokenCallback;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;

/**
 * Kafka's Java client, driven by consumers.py: one JSON request a line, one reply a line. A
 * request's "on" is the number that "open" gave for a consumer.
 */
public final class KafkaWitness {
  private static final Gson GSON = new GsonBuilder().serializeNulls().create();

  private final List<KafkaConsumer<String, String>> consumers = new ArrayList<>();

  public static void main(String[] args) throws IOException {
    var requests = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
    var replies = new PrintStream(System.out, true, StandardCharsets.UTF_8);
    var witness = new KafkaWitness();
    for (String line; (line = requests.readLine()) != null; ) {
      JsonObject request = JsonParser.parseString(line).getAsJsonObject();
      var reply = new JsonObject();
      reply.add("number", request.get("number"));
      try {
        reply.add("result", GSON.toJsonTree(witness.perform(request)));
      } catch (Exception error) {
        error.printStackTrace();
        reply.addProperty("error", error + (error.getCause() == null ? "" : ": " + error.getCause()));
      }
      replies.println(GSON.toJson(reply));
    }
    Runtime.getRuntime().halt(0);
  }

  private Object perform(JsonObject request) throws Exception {
    String action = request.get("action").getAsString();
    String topic = request.has("topic") ? request.get("topic").getAsString() : null;
    if (action.equals("open")) {
      var text = new StringDeserializer();
      consumers.add(new KafkaConsumer<>(settings(request), text, text));
      return consumers.size() - 1;
    }
    if (action.equals("produce")) {
      var text = new StringSerializer();
      try (var producer = new KafkaProducer<>(settings(request), text, text)) {
        return producer.send(new ProducerRecord<>(topic, "value")).get().offset();
      }
    }
    var consumer = consumers.get(request.get("on").getAsInt());
    switch (action) {
      case "subscribe" -> consumer.subscribe(List.of(topic), new Committing(consumer));
      case "assign" -> consumer.assign(partitions(consumer, topic));
      case "seek" -> seek(consumer, request.get("time").getAsLong());
      case "commit" -> consumer.commitSync();
      case "close" -> consumer.close();
      case "assignment" -> {
        return consumer.assignment().stream().map(TopicPartition::partition).toList();
      }
      case "poll" -> {
        var records = new ArrayList<Object>();
        consumer.poll(Duration.ofMillis(100)).forEach(record -> records.add(fields(record)));
        return records;
      }
      default -> throw new IllegalArgumentException("Unknown action " + action);
    }
    return null;
  }

  private static Map<String, Object> settings(JsonObject request) {
    var settings = new HashMap<String, Object>();
    var given = request.getAsJsonObject("settings").asMap();
    given.forEach((name, value) -> settings.put(name, value.getAsString()));
    return settings;
  }

  private static List<TopicPartition> partitions(KafkaConsumer<?, ?> consumer, String topic) {
    return consumer.partitionsFor(topic).stream()
        .map(each -> new TopicPartition(topic, each.partition()))
        .toList();
  }

  private static void seek(KafkaConsumer<?, ?> consumer, long time) {
    var times = new HashMap<TopicPartition, Long>();
    consumer.assignment().forEach(partition -> times.put(partition, time));
    consumer.offsetsForTimes(times).forEach((each, found) -> consumer.seek(each, found.offset()));
  }

  private static List<Object> fields(ConsumerRecord<String, String> record) {
    var headers = new TreeMap<String, String>();
    for (var header : record.headers()) {
      headers.put(header.key(), new String(header.value(), StandardCharsets.UTF_8));
    }
    return Arrays.asList(
        record.partition(), record.offset(), record.timestamp(), record.key(), record.value(),
        headers);
  }

  /** A cooperative member reads on during a rebalance, after its automatic commit. */
  private record Committing(KafkaConsumer<?, ?> consumer) implements ConsumerRebalanceListener {
    @Override
    public void onPartitionsRevoked(Collection<TopicPartition> partitions) {
      consumer.commitSync();
    }

    @Override
    public void onPartitionsAssigned(Collection<TopicPartition> partitions) {}

    @Override
    public void onPartitionsLost(Collection<TopicPartition> partitions) {}
  }

  /** For OAUTHBEARER. The file that the JAAS option "file" names has an expiry and a token. */
  public static final class TokenFile implements AuthenticateCallbackHandler {
    private Path file;

    private record Token(String value, long lifetimeMs, Long startTimeMs, String principalName,
        Set<String> scope) implements OAuthBearerToken {}

    @Override
    public void configure(Map<String, ?> all, String mechanism, List<AppConfigurationEntry> jaas) {
      file = Path.of((String) jaas.get(0).getOptions().get("file"));
    }

    @Override
    public void handle(Callback[] callbacks) throws IOException {
      for (Callback callback : callbacks) {
        if (callback instanceof OAuthBearerTokenCallback wanted) {
          String[] parts = Files.readString(file).split(" ");
          long now = System.currentTimeMillis();
          wanted.token(new Token(parts[1], Long.parseLong(parts[0]), now, "app", Set.of()));
        }
      }
    }

    @Override
    public void close() {}
  }
}
