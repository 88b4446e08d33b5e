import java.nio.ByteBuffer;
import java.util.HexFormat;
import org.apache.kafka.common.compress.Compression;
import org.apache.kafka.common.record.CompressionType;
import org.apache.kafka.common.record.MemoryRecords;
import org.apache.kafka.common.record.SimpleRecord;

/** Prints "MAGIC CODEC HEX" for what Kafka's Java producer sends, in each format and codec. */
public class Batches {
    public static void main(String[] arguments) {
        SimpleRecord[] records = {
            new SimpleRecord(30, "k".getBytes(), (byte[]) null),
            new SimpleRecord(10, null, "v".repeat(40_000).getBytes()),
        };
        for (byte magic = 0; magic <= 2; magic++) {
            for (CompressionType codec : CompressionType.values()) {
                if (codec == CompressionType.ZSTD && magic < 2) {
                    continue;
                }
                Compression compression = Compression.of(codec).build();
                ByteBuffer written = MemoryRecords.withRecords(magic, compression, records).buffer();
                byte[] bytes = new byte[written.remaining()];
                written.get(bytes);
                System.out.println(magic + " " + codec + " " + HexFormat.of().formatHex(bytes));
            }
        }
    }
}
