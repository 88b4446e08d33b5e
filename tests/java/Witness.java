import com.google.gson.Gson;
import com.google.gson.GsonBuilder;
import com.google.gson.JsonObject;
import com.google.gson.JsonParser;
import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.io.PrintStream;
import java.nio.charset.StandardCharsets;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.TimeUnit;
import org.apache.pulsar.client.api.AuthenticationFactory;
import org.apache.pulsar.client.api.ClientBuilder;
import org.apache.pulsar.client.api.Producer;
import org.apache.pulsar.client.api.PulsarClient;
import org.apache.pulsar.client.api.Reader;
import org.apache.pulsar.client.api.transaction.Transaction;

/**
 * Pulsar's Java client, driven by tests/support/java.py: one JSON request a line, one reply a line.
 * A request's "on" is the handle that an earlier reply gave for a client, producer, reader or
 * transaction. Bytes travel as base64.
 */
public final class Witness {
  static final int PATIENCE_SECONDS = 120;

  private final List<Object> handles = new ArrayList<>();

  public static void main(String[] args) throws IOException {
    Gson gson = new GsonBuilder().serializeNulls().create();
    var requests = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
    var replies = new PrintStream(System.out, true, StandardCharsets.UTF_8);
    System.setOut(System.err);
    var witness = new Witness();
    for (String line; (line = requests.readLine()) != null; ) {
      JsonObject request = JsonParser.parseString(line).getAsJsonObject();
      var reply = new JsonObject();
      reply.add("number", request.get("number"));
      try {
        reply.add("result", gson.toJsonTree(witness.perform(request)));
      } catch (Exception error) {
        error.printStackTrace();
        reply.addProperty("error", error.toString());
      }
      replies.println(gson.toJson(reply));
    }
    Runtime.getRuntime().halt(0);
  }

  private Object perform(JsonObject request) throws Exception {
    String action = request.get("action").getAsString();
    return switch (action) {
      case "connect" -> keep(connect(request));
      case "producer" -> keep(Producing.open(find(request, "on"), request));
      case "send" -> {
        Producer<byte[]> producer = find(request, "on");
        Transaction transaction = request.has("transaction") ? find(request, "transaction") : null;
        yield Producing.send(producer, transaction, request.getAsJsonArray("messages"));
      }
      case "begin" -> keep(begin(find(request, "on"), request.get("timeout").getAsLong()));
      case "commit" -> transaction(request).commit().get(PATIENCE_SECONDS, TimeUnit.SECONDS);
      case "abort" -> transaction(request).abort().get(PATIENCE_SECONDS, TimeUnit.SECONDS);
      case "reader" -> keep(Reading.open(find(request, "on"), request));
      case "available" -> reader(request).hasMessageAvailable();
      case "next" -> Reading.next(reader(request), request.get("timeout").getAsInt());
      case "drain" -> Reading.drain(reader(request));
      case "seek" -> Reading.seek(reader(request), request);
      case "table" -> Reading.table(find(request, "on"), request);
      case "write_objects" -> Typing.write(find(request, "on"), request);
      case "read_objects" -> Typing.read(find(request, "on"), request);
      case "subscribe" -> keep(new Consuming(find(request, "on"), request));
      case "receive" -> consumer(request).receive(request.get("timeout").getAsInt());
      case "acknowledge" -> {
        Transaction transaction = request.has("transaction") ? find(request, "transaction") : null;
        yield consumer(request).acknowledge(request, transaction);
      }
      case "seek_back" -> consumer(request).seek(request.get("place").getAsInt());
      case "redeliver" -> consumer(request).redeliver();
      case "admin" -> keep(Administering.open(request));
      case "administer" -> Administering.call(find(request, "on"), request);
      case "close" -> close(find(request, "on"));
      default -> throw new IllegalArgumentException("Unknown action " + action);
    };
  }

  private static PulsarClient connect(JsonObject request) throws IOException {
    ClientBuilder builder =
        PulsarClient.builder()
            .serviceUrl(request.get("url").getAsString())
            .enableTransaction(request.get("transactions").getAsBoolean())
            .ioThreads(1)
            .listenerThreads(1);
    if (request.has("token")) {
      builder.authentication(AuthenticationFactory.token(request.get("token").getAsString()));
    }
    if (request.has("ca_file")) {
      builder.tlsTrustCertsFilePath(request.get("ca_file").getAsString());
      // The default until Pulsar 5, whose client would check 127.0.0.1 under the name localhost.
      builder.enableTlsHostnameVerification(false);
    }
    return builder.build();
  }

  private static Transaction begin(PulsarClient client, long timeoutSeconds) throws Exception {
    return client
        .newTransaction()
        .withTransactionTimeout(timeoutSeconds, TimeUnit.SECONDS)
        .build()
        .get(PATIENCE_SECONDS, TimeUnit.SECONDS);
  }

  private static Void close(AutoCloseable resource) throws Exception {
    if (resource instanceof PulsarClient client) {
      client.closeAsync(); // Waiting would cost the two seconds for which its threads linger.
    } else {
      resource.close();
    }
    return null;
  }

  private int keep(Object object) {
    handles.add(object);
    return handles.size() - 1;
  }

  @SuppressWarnings("unchecked")
  private <T> T find(JsonObject request, String field) {
    return (T) handles.get(request.get(field).getAsInt());
  }

  private Transaction transaction(JsonObject request) {
    return find(request, "on");
  }

  private Consuming consumer(JsonObject request) {
    return find(request, "on");
  }

  private Reader<byte[]> reader(JsonObject request) {
    return find(request, "on");
  }
}
