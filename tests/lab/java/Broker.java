import java.io.File;
import java.io.IOException;
import java.io.OutputStream;

/** Runs a Kafka node until its standard input closes, as it does however the test process ends. */
public final class Broker {
    /** Arguments: the cluster id, the settings file and the data directory. */
    public static void main(String[] args) {
        Thread watch = new Thread(() -> {
            try {
                System.in.transferTo(OutputStream.nullOutputStream());
            } catch (IOException closed) {
                // The same as its end.
            }
            delete(new File(args[2]));
            Runtime.getRuntime().halt(0);
        });
        watch.setDaemon(true);
        watch.start();
        kafka.tools.StorageTool.execute(new String[] {"format", "-t", args[0], "-c", args[1]}, System.out);
        kafka.Kafka.main(new String[] {args[1]});
    }

    private static void delete(File file) {
        File[] children = file.listFiles();
        for (File child : children == null ? new File[0] : children) {
            delete(child);
        }
        file.delete();
    }
}
