import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.errors.StreamsUncaughtExceptionHandler.StreamThreadExceptionResponse;
import org.apache.kafka.streams.kstream.Consumed;
import org.apache.kafka.streams.kstream.Grouped;

/** Copies a topic exactly once, and counts it in a store, which takes topics of Streams' own. */
public final class CopyStream {
    /** Arguments: the input topic, the output topic, then settings. It prints what makes it stop. */
    public static void main(String[] args) throws Exception {
        var builder = new StreamsBuilder();
        var input = builder.stream(args[0], Consumed.with(Serdes.ByteArray(), Serdes.ByteArray()));
        input.to(args[1]);
        input.groupBy((key, value) -> value.length, Grouped.with(Serdes.Integer(), Serdes.ByteArray())).count();

        var settings = Settings.from(args);
        settings.put("processing.guarantee", "exactly_once_v2");
        var streams = new KafkaStreams(builder.build(), settings);
        streams.setUncaughtExceptionHandler(failure -> {
            System.out.println(failure.toString().replace('\n', ' '));
            return StreamThreadExceptionResponse.SHUTDOWN_CLIENT;
        });
        streams.start();
    }
}
