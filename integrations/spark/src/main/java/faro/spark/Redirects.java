package faro.spark;

import java.io.IOException;
import java.util.Collections;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.ScheduledExecutorService;
import java.util.concurrent.TimeUnit;
import java.util.function.Supplier;
import org.apache.spark.network.TransportContext;
import org.apache.spark.network.client.TransportClient;
import org.apache.spark.network.client.TransportClientFactory;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * Stands in for the factory that every fetch and retry asks for its connection, and sends each to
 * the node that has the outputs now. Spark's own factory still makes and pools the connections.
 */
final class Redirects extends TransportClientFactory {
  private static final Logger LOG = LoggerFactory.getLogger(Redirects.class);

  private final TransportClientFactory spark;
  private final Supplier<Routes> routes;
  private final Map<TransportClient, NodeAddress> open = new ConcurrentHashMap<>();
  private final ScheduledExecutorService sentry = Threads.pool("faro-redirects", 1);

  /** As of the sentry's last round. */
  private Routes earlier = Routes.NONE;

  Redirects(TransportContext context, TransportClientFactory spark, Supplier<Routes> routes) {
    super(context, Collections.emptyList());
    this.spark = spark;
    this.routes = routes;
    sentry.scheduleWithFixedDelay(this::closeStranded, 1, 1, TimeUnit.SECONDS);
  }

  @Override
  public TransportClient createClient(String host, int port, boolean fastFail)
      throws IOException, InterruptedException {
    NodeAddress node = routes.get().find(host, port);
    TransportClient client = spark.createClient(node.host, node.port, fastFail);
    open.put(client, node);
    return client;
  }

  /** Spark uses it only to register, which an executor does with its own node. */
  @Override
  public TransportClient createUnmanagedClient(String host, int port)
      throws IOException, InterruptedException {
    NodeAddress node = Routes.NONE.find(host, port);
    return spark.createUnmanagedClient(node.host, node.port);
  }

  /**
   * A node that has gone says nothing, and Spark would wait for its timeout. A closed connection
   * costs a retry, of which a fetch has few. So it is closed once, when all of the node's executors
   * have moved, and a round later, which lets most fetches end by themselves.
   */
  private void closeStranded() {
    open.keySet().removeIf(client -> !client.isActive());
    open.forEach(
        (client, node) -> {
          if (earlier.isVacated(node) && routes.get().isVacated(node)) {
            LOG.info("Closing a connection to {}, which has been evacuated", node);
            client.getChannel().close();
          }
        });
    // An executor that waits for nothing does not ask the driver.
    if (open.keySet().stream().anyMatch(c -> c.getHandler().numOutstandingRequests() > 0)) {
      earlier = routes.get();
    } else {
      earlier = Routes.NONE;
    }
  }

  @Override
  public void close() {
    sentry.shutdownNow();
    super.close();
    spark.close();
  }
}
