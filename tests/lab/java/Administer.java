import java.util.List;
import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.clients.admin.NewTopic;

/** Creates a topic, and prints the address of each broker that the admin client knows. */
public final class Administer {
    /** Arguments: the topic, then settings. */
    public static void main(String[] args) throws Exception {
        try (var admin = Admin.create(Settings.from(args))) {
            admin.createTopics(List.of(new NewTopic(args[0], 1, (short) 3))).all().get();
            admin.listGroups().all().get();
            admin.describeCluster().nodes().get().forEach(node -> System.out.println(node.host() + ":" + node.port()));
        }
    }
}
