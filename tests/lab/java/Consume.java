import java.time.Duration;
import java.util.HexFormat;
import java.util.List;
import java.util.function.Supplier;
import org.apache.kafka.clients.consumer.ConsumerRecords;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.consumer.KafkaShareConsumer;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;

/** Joins a group, prints values in hex until it has enough, and commits. */
public final class Consume {
    private static final Duration POLL = Duration.ofMillis(200);

    /** Arguments: the topic, how many records, "share" or "group", then settings. */
    public static void main(String[] args) {
        var bytes = new ByteArrayDeserializer();
        int count = Integer.parseInt(args[1]);
        if (args[2].equals("share")) {
            try (var consumer = new KafkaShareConsumer<>(Settings.from(args), bytes, bytes)) {
                consumer.subscribe(List.of(args[0]));
                print(count, () -> consumer.poll(POLL));
                consumer.commitSync().values().forEach(failure -> failure.ifPresent(error -> {
                    throw error;
                }));
            }
        } else {
            try (var consumer = new KafkaConsumer<>(Settings.from(args), bytes, bytes)) {
                consumer.subscribe(List.of(args[0]));
                print(count, () -> consumer.poll(POLL));
                consumer.commitSync();
            }
        }
    }

    private static void print(int count, Supplier<ConsumerRecords<byte[], byte[]>> poll) {
        while (count > 0) {
            for (var record : poll.get()) {
                System.out.println(HexFormat.of().formatHex(record.value()));
                count--;
            }
        }
    }
}
