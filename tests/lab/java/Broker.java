import java.io.File;
import java.io.IOException;
import java.io.OutputStream;
import java.util.stream.Stream;

/** Runs a Kafka node until its standard input closes, as it does however the test process ends. */
public final class Broker {
    /** Arguments: the data directory, the settings file, then arguments for formatting. */
    public static void main(String[] args) {
        Thread watch = new Thread(() -> {
            try {
                System.in.transferTo(OutputStream.nullOutputStream());
            } catch (IOException closed) {
                // The same as its end.
            }
            delete(new File(args[0]));
            Runtime.getRuntime().halt(0);
        });
        watch.setDaemon(true);
        watch.start();
        var format = Stream.concat(Stream.of("format", "--ignore-formatted", "-c"), Stream.of(args).skip(1));
        kafka.tools.StorageTool.execute(format.toArray(String[]::new), System.out);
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
