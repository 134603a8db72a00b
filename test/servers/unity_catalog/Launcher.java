import io.unitycatalog.server.UnityCatalogServer;
import java.nio.file.Files;
import java.nio.file.Path;

/**
 * Starts Unity Catalog on loopback alone: its own launcher binds every interface. Takes a port, and
 * a file to write it to when ready.
 */
public class Launcher {
  public static void main(String[] arguments) throws Exception {
    UnityCatalogServer.builder().port(Integer.parseInt(arguments[0])).build().start();
    Files.move(Files.writeString(Path.of("port"), arguments[0]), Path.of(arguments[1]));
    Thread.currentThread().join();
  }
}
