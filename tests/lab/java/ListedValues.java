import java.util.ArrayDeque;
import java.util.HexFormat;
import java.util.List;
import java.util.Map;
import java.util.Queue;
import java.util.concurrent.CountDownLatch;
import org.apache.kafka.common.config.ConfigDef;
import org.apache.kafka.connect.connector.Task;
import org.apache.kafka.connect.data.Schema;
import org.apache.kafka.connect.source.SourceConnector;
import org.apache.kafka.connect.source.SourceRecord;
import org.apache.kafka.connect.source.SourceTask;

/** A Connect source that sends the hex `values` of its config to `topic`, each once the last is written. */
public final class ListedValues extends SourceConnector {
    private Map<String, String> settings;

    @Override public String version() { return "1"; }
    @Override public ConfigDef config() { return new ConfigDef(); }
    @Override public Class<? extends Task> taskClass() { return Sender.class; }
    @Override public List<Map<String, String>> taskConfigs(int tasks) { return List.of(settings); }
    @Override public void start(Map<String, String> settings) { this.settings = settings; }
    @Override public void stop() {}

    public static final class Sender extends SourceTask {
        private final Queue<SourceRecord> unsent = new ArrayDeque<>();
        private volatile CountDownLatch written = new CountDownLatch(0);

        @Override public String version() { return "1"; }
        @Override public void stop() {}

        @Override
        public void start(Map<String, String> settings) {
            for (String value : settings.get("values").split(",")) {
                unsent.add(new SourceRecord(null, null, settings.get("topic"), Schema.BYTES_SCHEMA, HexFormat.of().parseHex(value)));
            }
        }

        @Override
        public List<SourceRecord> poll() throws InterruptedException {
            if (!written.await(100, java.util.concurrent.TimeUnit.MILLISECONDS)) {
                return null;
            }
            written = new CountDownLatch(1);
            return unsent.isEmpty() ? null : List.of(unsent.remove());
        }

        @Override
        public void commitRecord(SourceRecord record, org.apache.kafka.clients.producer.RecordMetadata metadata) {
            written.countDown();
        }
    }
}
