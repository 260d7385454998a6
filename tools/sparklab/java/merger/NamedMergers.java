package sparklab;

import java.lang.reflect.Field;
import java.lang.reflect.InvocationHandler;
import java.lang.reflect.Proxy;
import java.util.Map;
import org.apache.spark.SparkContext;
import org.apache.spark.api.plugin.DriverPlugin;
import org.apache.spark.api.plugin.ExecutorPlugin;
import org.apache.spark.api.plugin.PluginContext;
import org.apache.spark.api.plugin.SparkPlugin;
import org.apache.spark.scheduler.SchedulerBackend;
import org.apache.spark.storage.BlockManagerId;
import scala.Option;
import scala.collection.immutable.List;
import scala.collection.immutable.List$;

/**
 * Only YARN's scheduler backend offers mergers. This makes any other offer the shuffle
 * service on each host in the driver's system property {@code merger.host}, a list with commas.
 */
public final class NamedMergers implements SparkPlugin, DriverPlugin {
  private SparkContext spark;

  @Override
  public DriverPlugin driverPlugin() {
    return this;
  }

  @Override
  public ExecutorPlugin executorPlugin() {
    return null;
  }

  @Override
  public Map<String, String> init(SparkContext spark, PluginContext context) {
    this.spark = spark;
    return Map.of();
  }

  /** The first call that comes after the backend is made. */
  @Override
  public void registerMetrics(String appId, PluginContext context) {
    try {
      Field field = SparkContext.class.getDeclaredField("_schedulerBackend");
      field.setAccessible(true);
      Object backend = field.get(spark);
      InvocationHandler handler =
          (proxy, method, arguments) ->
              method.getName().equals("getShufflePushMergerLocations")
                  ? mergers()
                  : method.invoke(backend, arguments);
      Class<?>[] interfaces = {SchedulerBackend.class};
      field.set(spark, Proxy.newProxyInstance(getClass().getClassLoader(), interfaces, handler));
    } catch (ReflectiveOperationException e) {
      throw new IllegalStateException(e);
    }
  }

  private List<BlockManagerId> mergers() {
    int port = spark.conf().getInt("spark.shuffle.service.port", 0);
    List<BlockManagerId> mergers = List$.MODULE$.empty();
    for (String host : System.getProperty("merger.host").split(",")) {
      BlockManagerId merger = BlockManagerId.apply("shuffle-push-merger", host, port, Option.empty());
      mergers = mergers.$colon$colon(merger);
    }
    return mergers;
  }
}
