import com.google.gson.JsonArray;
import com.google.gson.JsonElement;
import com.google.gson.JsonObject;
import java.io.IOException;
import java.util.ArrayList;
import java.util.Base64;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.TimeUnit;
import org.apache.pulsar.client.api.ConsumerCryptoFailureAction;
import org.apache.pulsar.client.api.Message;
import org.apache.pulsar.client.api.MessageId;
import org.apache.pulsar.client.api.MessageIdAdv;
import org.apache.pulsar.client.api.PulsarClient;
import org.apache.pulsar.client.api.Range;
import org.apache.pulsar.client.api.Reader;
import org.apache.pulsar.client.api.ReaderBuilder;
import org.apache.pulsar.client.impl.BatchMessageIdImpl;
import org.apache.pulsar.client.impl.MessageIdImpl;
import org.apache.pulsar.client.impl.MessageImpl;
import org.apache.pulsar.client.impl.TopicMessageImpl;
import org.apache.pulsar.common.api.proto.MessageMetadata;

final class Reading {
  private Reading() {}

  static Reader<byte[]> open(PulsarClient client, JsonObject request) throws IOException {
    ReaderBuilder<byte[]> builder =
        client
            .newReader()
            .topic(request.get("topic").getAsString())
            .startMessageId(parseId(request.get("start")))
            .readCompacted(request.get("compacted").getAsBoolean());
    if (request.get("inclusive").getAsBoolean()) {
      builder.startMessageIdInclusive();
    }
    if (request.has("hashes")) {
      builder.keyHashRange(parseRange(request.get("hashes")));
    }
    if (request.has("private_key")) {
      builder.defaultCryptoKeyReader(request.get("private_key").getAsString());
    } else {
      builder.cryptoFailureAction(ConsumerCryptoFailureAction.CONSUME);
    }
    return builder.create();
  }

  static Range parseRange(JsonElement ends) {
    JsonArray both = ends.getAsJsonArray();
    return Range.of(both.get(0).getAsInt(), both.get(1).getAsInt());
  }

  static Map<String, Object> next(Reader<byte[]> reader, int timeoutMillis) throws IOException {
    Message<byte[]> message = reader.readNext(timeoutMillis, TimeUnit.MILLISECONDS);
    return message == null ? null : describe(message);
  }

  static List<Map<String, Object>> drain(Reader<byte[]> reader) throws IOException {
    var messages = new ArrayList<Map<String, Object>>();
    while (reader.hasMessageAvailable()) {
      var message = next(reader, Witness.PATIENCE_SECONDS * 1000);
      if (message == null) {
        throw new IOException("A message was said to be available after " + messages.size());
      }
      messages.add(message);
    }
    return messages;
  }

  /** What a table view has at the moment that it is ready. */
  static Map<String, String> table(PulsarClient client, JsonObject request) throws Exception {
    var opening = client.newTableView().topic(request.get("topic").getAsString()).createAsync();
    try (var view = opening.get(Witness.PATIENCE_SECONDS, TimeUnit.SECONDS)) {
      var values = new HashMap<String, String>();
      view.forEach((key, value) -> values.put(key, base64(value)));
      return values;
    }
  }

  static Void seek(Reader<byte[]> reader, JsonObject request) throws IOException {
    if (request.has("time")) {
      reader.seek(request.get("time").getAsLong());
    } else {
      reader.seek(parseId(request.get("id")));
    }
    return null;
  }

  static List<Long> describe(MessageId messageId) {
    var id = (MessageIdAdv) messageId;
    long partition = id.getPartitionIndex();
    long batchIndex = id.getBatchIndex();
    return List.of(id.getLedgerId(), id.getEntryId(), partition, batchIndex);
  }

  static Map<String, Object> describe(Message<byte[]> message) {
    var inner = message instanceof TopicMessageImpl<byte[]> outer ? outer.getMessage() : message;
    MessageMetadata metadata = ((MessageImpl<byte[]>) inner).getMessageBuilder();
    var id = (MessageIdAdv) message.getMessageId();
    MessageIdAdv firstChunk = id.getFirstChunkMessageId();

    var fields = new HashMap<String, Object>();
    fields.put("id", describe(id));
    fields.put("first_chunk_id", firstChunk == null ? null : describe(firstChunk));
    fields.put("batch_size", id.getBatchSize());
    fields.put("topic", message.getTopicName());
    fields.put("value", base64(message.getData()));
    fields.put("key", message.getKey());
    fields.put("key_bytes", message.hasKey() ? base64(message.getKeyBytes()) : null);
    fields.put("key_is_base64", message.hasBase64EncodedKey());
    fields.put("ordering_key", message.hasOrderingKey() ? base64(message.getOrderingKey()) : null);
    fields.put("properties", message.getProperties());
    fields.put("publish_time", message.getPublishTime());
    fields.put("event_time", message.getEventTime());
    fields.put("deliver_at", metadata.hasDeliverAtTime() ? metadata.getDeliverAtTime() : null);
    fields.put("producer_name", message.getProducerName());
    fields.put("sequence_id", message.getSequenceId());
    fields.put("schema_version", base64(message.getSchemaVersion()));
    fields.put("compression", metadata.getCompression().name());
    fields.put("encrypted", message.getEncryptionCtx().isPresent());
    fields.put("replicated_from", message.getReplicatedFrom());
    fields.put("replicate_to", metadata.getReplicateTosList());
    fields.put(
        "transaction",
        metadata.hasTxnidMostBits()
            ? List.of(metadata.getTxnidMostBits(), metadata.getTxnidLeastBits())
            : null);
    fields.put("broker_publish_time", message.getBrokerPublishTime().orElse(null));
    fields.put("index", message.getIndex().orElse(null));
    return fields;
  }

  static MessageId parseId(JsonElement id) {
    if (!id.isJsonArray()) {
      var ends = Map.of("earliest", MessageId.earliest, "latest", MessageId.latest);
      return ends.get(id.getAsString());
    }
    JsonArray parts = id.getAsJsonArray();
    long ledger = parts.get(0).getAsLong();
    long entry = parts.get(1).getAsLong();
    int partition = parts.get(2).getAsInt();
    int batchIndex = parts.get(3).getAsInt();
    return batchIndex < 0
        ? new MessageIdImpl(ledger, entry, partition)
        : new BatchMessageIdImpl(ledger, entry, partition, batchIndex);
  }

  private static String base64(byte[] bytes) {
    return bytes == null ? null : Base64.getEncoder().encodeToString(bytes);
  }
}
