import com.google.protobuf.DescriptorProtos.FileDescriptorProto;
import com.google.protobuf.Descriptors.FileDescriptor;
import com.google.protobuf.DynamicMessage;
import com.google.protobuf.TextFormat;
import com.google.protobuf.Timestamp;
import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;
import java.util.Arrays;
import java.util.HashMap;
import java.util.HexFormat;
import java.util.Map;
import org.apache.avro.Schema;
import org.apache.avro.generic.GenericRecordBuilder;
import org.apache.kafka.common.header.internals.RecordHeaders;
import org.apache.kafka.common.serialization.Serializer;

/**
 * Runs whichever stock serializer is on the class path.
 *
 * <p>Each line of input is a serializer's class, a sample, a topic and settings of the form
 * name=value. The answer is a line with the value in hex, and then each header as name=hex.
 */
public final class Serialize {
    public static void main(String[] args) throws Exception {
        var input = new BufferedReader(new InputStreamReader(System.in));
        for (String line; (line = input.readLine()) != null; ) {
            String[] words = line.split(" ");
            Map<String, String> settings = new HashMap<>();
            Arrays.stream(words).skip(3).map(word -> word.split("=", 2)).forEach(pair -> settings.put(pair[0], pair[1]));
            @SuppressWarnings("unchecked")
            var serializer = (Serializer<Object>) Class.forName(words[0]).getConstructor().newInstance();
            serializer.configure(settings, false);
            var headers = new RecordHeaders();
            var answer = new StringBuilder("value=" + HexFormat.of().formatHex(serializer.serialize(words[2], headers, sample(words[1]))));
            headers.forEach(header -> answer.append(" " + header.key() + "=" + HexFormat.of().formatHex(header.value())));
            System.out.println(answer);
        }
        // Some clients leave threads behind.
        System.exit(0);
    }

    private static Object sample(String name) throws Exception {
        return switch (name) {
            case "avro" -> new GenericRecordBuilder(new Schema.Parser().parse(resource("order.avsc"))).set("sku", "tea").build();
            case "protobuf" -> message();
            case "json" -> Map.of("sku", "tea");
            case "glue-json" -> {
                var wrapper = Class.forName("com.amazonaws.services.schemaregistry.serializers.json.JsonDataWithSchema");
                var builder = wrapper.getMethod("builder", String.class, String.class).invoke(null, resource("order.json"), "{\"sku\":\"tea\"}");
                yield builder.getClass().getMethod("build").invoke(builder);
            }
            default -> throw new IllegalArgumentException(name);
        };
    }

    /** Its type is neither the first of its file nor the first in the alphabet. */
    private static DynamicMessage message() throws Exception {
        var file = TextFormat.parse(resource("order.txtpb"), FileDescriptorProto.class);
        var type = FileDescriptor.buildFrom(file, new FileDescriptor[] {Timestamp.getDescriptor().getFile()}).findMessageTypeByName("Order");
        var order = DynamicMessage.newBuilder(type);
        TextFormat.merge("sku: 'tea' labels { key: 'gift' value: 1 } placed { seconds: 1800000000 }", order);
        return order.build();
    }

    private static String resource(String name) throws IOException {
        try (var stream = Serialize.class.getResourceAsStream(name)) {
            return new String(stream.readAllBytes(), StandardCharsets.UTF_8);
        }
    }
}
