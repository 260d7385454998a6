package faro.spark;

import java.util.concurrent.TimeUnit;
import java.util.function.Supplier;
import org.apache.spark.api.plugin.PluginContext;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/** An executor's copy of the driver's routes. It asks again only when they are used and are old. */
final class RouteCache implements Supplier<Routes> {
  private static final Logger LOG = LoggerFactory.getLogger(RouteCache.class);

  /** faro waits for longer than this before it says that a node can go. */
  private static final long AGE_NANOS_MAX = TimeUnit.SECONDS.toNanos(2);

  private final PluginContext context;
  private Routes routes = Routes.NONE;
  private long askedAt = System.nanoTime() - AGE_NANOS_MAX;

  RouteCache(PluginContext context) {
    this.context = context;
  }

  @Override
  public synchronized Routes get() {
    long now = System.nanoTime();
    if (now - askedAt < AGE_NANOS_MAX) {
      return routes;
    }
    try {
      Object reply = context.ask(new String[] {FaroDriver.ROUTES, Long.toString(routes.version)});
      if (reply instanceof Object[]) {
        routes = Routes.fromMessage((Object[]) reply);
      }
      askedAt = now;
    } catch (InterruptedException e) {
      // One task was killed, and the next asks again.
      Thread.currentThread().interrupt();
    } catch (Exception e) {
      LOG.warn("Cannot ask the driver which nodes have been evacuated: {}", e.toString());
      askedAt = System.nanoTime();
    }
    return routes;
  }
}
