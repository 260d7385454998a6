package faro.spark;

import java.util.Collections;
import java.util.Map;
import java.util.UUID;
import org.apache.spark.SparkConf;
import org.apache.spark.SparkContext;
import org.apache.spark.SparkEnv;
import org.apache.spark.api.plugin.DriverPlugin;
import org.apache.spark.api.plugin.PluginContext;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/** Checks the application's settings, and holds its leases until it ends. */
final class FaroDriver implements DriverPlugin {
  // Executors send arrays of strings, which need no class of this jar to be deserialized.

  /** Followed by the application's id and the node's address. */
  static final String LEASED = "leased";

  /** Followed by the executor's id and the reason. */
  static final String FAILED = "failed";

  /** As {@link #FAILED}, for a fault of the set-up, which another executor would meet too. */
  static final String MISCONFIGURED = "misconfigured";

  static final String REGISTERED = "registered";

  /** Followed by the application's id, the executor's id and the node's address. */
  static final String JOINED = "joined";

  /** Followed by the version that the executor has. The reply is the routes, if they are newer. */
  static final String ROUTES = "routes";

  /**
   * The key under which executors get the proof that an application without authentication is their
   * own. Spark hides a setting with this word in its name from the UI and the event log.
   */
  static final String TOKEN = "token";

  private static final Logger LOG = LoggerFactory.getLogger(FaroDriver.class);

  private SparkContext spark;
  private boolean mayStop = true;
  private FaroClient client;
  private Hooks hooks;
  private volatile Leases leases;

  /** Null unless the application follows moves. */
  private volatile Whereabouts whereabouts;

  @Override
  public Map<String, String> init(SparkContext spark, PluginContext context) {
    this.spark = spark;
    SparkConf conf = context.conf();
    Settings settings = new Settings(conf);
    hooks = new Hooks();
    // Spark has acted on both settings before it loads a plug-in, so it is too late to set them.
    if (!hooks.usesShuffleService()) {
      throw new SetupException("set spark.shuffle.service.enabled=true");
    }
    String rddBlocks = "spark.shuffle.service.fetch.rdd.enabled";
    if (conf.getBoolean(rddBlocks, false) && spark.master().startsWith("k8s:")) {
      throw new SetupException(
          "turn " + rddBlocks + " off: Spark would look for those blocks at the pods' addresses");
    }
    String token;
    try {
      boolean authenticates = SparkEnv.get().securityManager().isAuthenticationEnabled();
      token = authenticates ? "" : UUID.randomUUID().toString();
      client = new FaroClient(hooks, token);
    } catch (LinkageError e) {
      throw Hooks.unsupported(e);
    }
    leases = new Leases(client, settings);
    if (settings.followsMoves) {
      whereabouts = new Whereabouts(client, settings, new SchedulerHooks(spark), leases::drop);
      if (conf.getBoolean(FetchFailures.DROPS_HOST, false)) {
        spark.addSparkListener(new FetchFailures(whereabouts::suspectNodeOf));
      }
    }
    Hooks.skipOwnRegistration(conf);
    return Collections.singletonMap(TOKEN, token);
  }

  /** Spark's client exists by now. The driver uses it to have shuffles removed. */
  @Override
  public void registerMetrics(String appId, PluginContext context) {
    if (whereabouts != null) {
      hooks.redirect(client.context(), whereabouts::routes);
    }
  }

  @Override
  public Object receive(Object message) {
    String[] words = (String[]) message;
    if (LEASED.equals(words[0])) {
      leases.hold(NodeAddress.parse(words[2]), words[1]);
    } else if (JOINED.equals(words[0])) {
      whereabouts.join(words[1], words[2], NodeAddress.parse(words[3]));
    } else if (ROUTES.equals(words[0])) {
      Routes routes = whereabouts.routes();
      return routes.version == Long.parseLong(words[1]) ? Boolean.TRUE : routes.toMessage();
    } else if (REGISTERED.equals(words[0])) {
      mayStop = false;
    } else if (FAILED.equals(words[0]) || MISCONFIGURED.equals(words[0])) {
      // Its pod, and so its own log, is about to be deleted.
      LOG.error("Executor {} is stopping. {}", words[1], words[2]);
      // Once an executor has registered, the fault is one node's, and the others can do the work.
      if (mayStop && MISCONFIGURED.equals(words[0])) {
        mayStop = false;
        LOG.error("Stopping the application, since no executor can use faro. {}", words[2]);
        // Stopping waits for the thread that delivers these messages.
        new Thread(() -> spark.stop(1), "faro-stop").start();
      }
    }
    return Boolean.TRUE;
  }

  @Override
  public void shutdown() {
    if (leases == null) {
      return;
    }
    try {
      if (whereabouts != null) {
        whereabouts.end();
      }
      leases.end();
    } catch (InterruptedException e) {
      Thread.currentThread().interrupt();
    } finally {
      client.close();
    }
  }
}
