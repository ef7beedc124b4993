import java.util.Arrays;
import java.util.Properties;

final class Settings {
    /** Client settings from the arguments of the form name=value. */
    static Properties from(String[] args) {
        Properties settings = new Properties();
        Arrays.stream(args).map(arg -> arg.split("=", 2)).filter(pair -> pair.length == 2)
            .forEach(pair -> settings.put(pair[0], pair[1]));
        return settings;
    }
}
