import java.util.Scanner;
import java.util.concurrent.TimeUnit;
import java.util.logging.LogManager;
import org.apache.pulsar.client.api.Message;
import org.apache.pulsar.client.api.MessageId;
import org.apache.pulsar.client.api.PulsarClient;
import org.apache.pulsar.client.api.Reader;

/** For each input line "URL TOPIC MESSAGES SECONDS", times a Reader with default settings. */
public class Drain {
    public static void main(String[] arguments) throws Exception {
        LogManager.getLogManager().reset();
        Scanner input = new Scanner(System.in);
        while (input.hasNext()) {
            drain(input.next(), input.next(), Long.parseLong(input.next()),
                    Double.parseDouble(input.next()));
        }
    }

    private static void drain(String url, String topic, long messages, double seconds)
            throws Exception {
        long asked = System.nanoTime();
        try (PulsarClient client = PulsarClient.builder().serviceUrl(url).build();
                Reader<byte[]> reader =
                        client.newReader().topic(topic).startMessageId(MessageId.earliest).create()) {
            take(reader);
            long began = System.nanoTime();
            long deadline = began + (long) (seconds * 1e9);
            long count = 1;
            while (count < messages && (count % 1000 != 0 || System.nanoTime() < deadline)) {
                take(reader);
                count++;
            }
            double steady = (System.nanoTime() - began) / 1e9;
            System.out.println("drained 1 " + count + " " + (began - asked) / 1e9 + " " + steady);
        }
    }

    private static void take(Reader<byte[]> reader) throws Exception {
        Message<byte[]> message = reader.readNext(60, TimeUnit.SECONDS);
        if (message == null || message.getData().length == 0) {
            throw new IllegalStateException("No message came from " + reader.getTopic());
        }
    }
}
