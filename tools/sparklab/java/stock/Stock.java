package sparklab;

import java.lang.reflect.Field;
import java.util.List;
import org.apache.spark.SecurityManager;
import org.apache.spark.SparkConf;
import org.apache.spark.deploy.ExternalShuffleService;
import org.apache.spark.network.TransportContext;
import org.apache.spark.network.crypto.AuthServerBootstrap;
import org.apache.spark.network.server.TransportServer;
import org.apache.spark.network.server.TransportServerBootstrap;
import org.apache.spark.network.shuffle.ExternalBlockHandler;
import org.apache.spark.network.shuffle.RemoteBlockPushResolver;
import org.apache.spark.network.util.TransportConf;

/**
 * Spark's External Shuffle Service, set up by its own class from the system properties. Only the
 * listener is opened here, because the service's own would be on every interface.
 */
public final class Stock {
  private static final String MERGER = "spark.shuffle.push.server.mergedShuffleFileManagerImpl";

  private Stock() {}

  public static void main(String[] arguments) throws Exception {
    SparkConf conf = new SparkConf();
    SecurityManager security =
        new SecurityManager(
            conf, scala.Option.empty(), SecurityManager.$lessinit$greater$default$3());
    ExternalShuffleService service = new ExternalShuffleService(conf, security);
    Field field = ExternalShuffleService.class.getDeclaredField("transportConf");
    field.setAccessible(true);
    TransportConf transport = (TransportConf) field.get(service);

    // Spark itself heeds this setting only under YARN.
    ExternalBlockHandler handler =
        conf.get(MERGER, "").equals(RemoteBlockPushResolver.class.getName())
            ? new ExternalBlockHandler(transport, null, new RemoteBlockPushResolver(transport, null))
            : service.getBlockHandler();
    List<TransportServerBootstrap> bootstraps =
        security.isAuthenticationEnabled()
            ? List.of(new AuthServerBootstrap(transport, security))
            : List.of();
    String host = System.getProperty("sparklab.host");
    TransportServer server =
        new TransportContext(transport, handler, true)
            .createServer(host, conf.getInt("spark.shuffle.service.port", 0), bootstraps);
    System.out.println("listening on port " + server.getPort());
    Thread.currentThread().join();
  }
}
