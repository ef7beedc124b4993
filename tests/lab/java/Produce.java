import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.util.ArrayList;
import java.util.HexFormat;
import java.util.List;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.Future;
import java.util.concurrent.atomic.AtomicInteger;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.clients.producer.RecordMetadata;
import org.apache.kafka.common.KafkaException;
import org.apache.kafka.common.serialization.ByteArraySerializer;

/** A producer driven by lines on standard input. `producer.rs` describes them. */
public final class Produce {
    /** Arguments: the topic, then settings, of which the first is the bootstrap address. */
    public static void main(String[] args) throws Exception {
        var bytes = new ByteArraySerializer();
        List<Future<RecordMetadata>> sent = new ArrayList<>();
        List<ProducerRecord<byte[], byte[]>> kept = new ArrayList<>();
        try (var producer = new KafkaProducer<>(Settings.from(args), bytes, bytes)) {
            var input = new BufferedReader(new InputStreamReader(System.in));
            for (String line; (line = input.readLine()) != null; ) {
                String[] words = line.split(" ");
                switch (words[0]) {
                    case "send" -> sent.add(producer.send(record(args[0], words[1])));
                    case "keep" -> kept.add(record(args[0], words[1]));
                    case "flood" -> {
                        var failures = new AtomicInteger();
                        for (int index = 0, count = Integer.parseInt(words[1]); index < count; index++) {
                            producer.send(kept.get(index % kept.size()), (stored, error) -> failures.addAndGet(error == null ? 0 : 1));
                        }
                        producer.flush();
                        System.out.println(failures.get() == 0 ? "ok" : failures + " failed");
                    }
                    case "flush" -> {
                        producer.flush();
                        sent.forEach(record -> report(record::get));
                        sent.clear();
                    }
                    case "init" -> report(producer::initTransactions);
                    case "begin" -> report(producer::beginTransaction);
                    case "commit" -> report(producer::commitTransaction);
                    case "abort" -> report(producer::abortTransaction);
                    case "metric" -> producer.metrics().forEach((name, metric) -> {
                        if (name.group().equals("producer-metrics") && name.name().equals(words[1])) {
                            System.out.println(metric.metricValue());
                        }
                    });
                    case "consume" -> Consume.main(new String[] {
                        args[0], words[1], "group", args[1], "group.id=" + args[0], "auto.offset.reset=earliest"});
                    default -> throw new IllegalArgumentException(line);
                }
            }
        }
    }

    private static ProducerRecord<byte[], byte[]> record(String topic, String hex) {
        return new ProducerRecord<>(topic, 0, null, HexFormat.of().parseHex(hex));
    }

    private interface Step {
        void run() throws ExecutionException, InterruptedException;
    }

    private static void report(Step step) {
        try {
            step.run();
            System.out.println("ok");
        } catch (ExecutionException | InterruptedException | KafkaException failure) {
            System.out.println((failure instanceof ExecutionException ? failure.getCause() : failure).toString().replace('\n', ' '));
        }
    }
}
