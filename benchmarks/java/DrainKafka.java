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
            long count = take(consumer);
            long began = System.nanoTime();
            long deadline = began + (long) (seconds * 1e9);
            while (count < messages && System.nanoTime() < deadline) {
                count += take(consumer);
            }
            double steady = (System.nanoTime() - began) / 1e9;
            System.out.println("drained " + count + " " + (began - asked) / 1e9 + " " + steady);
        }
    }

    private static int take(KafkaConsumer<byte[], byte[]> consumer) {
        int count = 0;
        for (ConsumerRecord<byte[], byte[]> record : consumer.poll(Duration.ofMinutes(5))) {
            count += record.value().length > 0 ? 1 : 0;
        }
        if (count == 0) {
            throw new IllegalStateException("No message came from " + consumer.assignment());
        }
        return count;
    }
}
