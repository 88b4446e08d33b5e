import java.time.Duration;
import java.util.List;
import java.util.Map;
import java.util.Scanner;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;

/** For each input line "ADDRESS TOPIC MESSAGES SECONDS", times a consumer with default settings. */
public class DrainKafka {
    public static void main(String[] arguments) {
        System.setProperty("org.slf4j.simpleLogger.defaultLogLevel", "warn");
        Scanner input = new Scanner(System.in);
        while (input.hasNext()) {
            drain(input.next(), input.next(), Long.parseLong(input.next()),
                    Double.parseDouble(input.next()));
        }
    }

    private static void drain(String address, String topic, long messages, double seconds) {
        long asked = System.nanoTime();
        ByteArrayDeserializer bytes = new ByteArrayDeserializer();
        try (KafkaConsumer<byte[], byte[]> consumer =
                new KafkaConsumer<>(Map.of("bootstrap.servers", address), bytes, bytes)) {
            List<TopicPartition> partitions = List.of(new TopicPartition(topic, 0));
            consumer.assign(partitions);
            consumer.seekToBeginning(partitions);
            long first = take(consumer, 0);
            long count = first;
            long began = System.nanoTime();
            long deadline = began + (long) (seconds * 1e9);
            while (count < messages && System.nanoTime() < deadline) {
                count = take(consumer, count);
            }
            double steady = (System.nanoTime() - began) / 1e9;
            double startup = (began - asked) / 1e9;
            System.out.println("drained " + first + " " + count + " " + startup + " " + steady);
        }
    }

    /** Polls for the records from this offset on, and returns the offset after them. */
    private static long take(KafkaConsumer<byte[], byte[]> consumer, long offset) {
        long next = offset;
        for (ConsumerRecord<byte[], byte[]> record : consumer.poll(Duration.ofMinutes(5))) {
            if (record.offset() != next || record.value().length == 0) {
                throw new IllegalStateException("For offset " + next + " came " + record);
            }
            next++;
        }
        if (next == offset) {
            throw new IllegalStateException("No message came from " + consumer.assignment());
        }
        return next;
    }
}
