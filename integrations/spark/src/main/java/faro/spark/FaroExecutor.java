package faro.spark;

import java.io.IOException;
import java.util.Map;
import java.util.concurrent.ScheduledExecutorService;
import java.util.concurrent.TimeUnit;
import org.apache.spark.api.plugin.ExecutorPlugin;
import org.apache.spark.api.plugin.PluginContext;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/** Registers an executor with its node's faro, before the executor takes any task. */
final class FaroExecutor implements ExecutorPlugin {
  private static final Logger LOG = LoggerFactory.getLogger(FaroExecutor.class);

  /** The node's address, for an executor that has another. */
  private static final String HOST_VARIABLE = "FARO_HOST";

  private static final long RETRY_MILLIS = 2000;

  private final ScheduledExecutorService renewals = Threads.pool("faro-lease", 1);
  private PluginContext context;
  private Settings settings;
  private Hooks hooks;
  private FaroClient client;
  private NodeAddress node;
  private String appId;

  @Override
  public void init(PluginContext pluginContext, Map<String, String> fromDriver) {
    context = pluginContext;
    // In local mode the executor is the driver, which uses no service.
    if (context.executorID().equals("driver")) {
      return;
    }
    try {
      settings = new Settings(context.conf());
      appId = context.conf().getAppId();
      hooks = new Hooks();
      hooks.moveService(host());
      node = hooks.service();
      client = new FaroClient(hooks, fromDriver.getOrDefault(FaroDriver.TOKEN, ""));
      if (settings.followsMoves) {
        ExecutorName name = new ExecutorName(context.executorID(), node.host);
        hooks.redirect(client.context(), new RouteCache(context));
        hooks.moveService(name.toString());
        LOG.info("Spark will say that this executor's outputs are on {}", name);
      }
      if (registerWithRetries()) {
        long period = settings.renewalMillis();
        renewals.scheduleWithFixedDelay(this::renew, period, period, TimeUnit.MILLISECONDS);
      }
      LOG.info("Registered with faro at {}", node);
    } catch (SetupException e) {
      try {
        boolean mayPass =
            e.getCause() instanceof IOException || e.getCause() instanceof InterruptedException;
        String kind = mayPass ? FaroDriver.FAILED : FaroDriver.MISCONFIGURED;
        tellDriver(kind, context.executorID(), e.getMessage());
      } catch (IOException untold) {
        e.addSuppressed(untold);
      }
      throw e;
    }
  }

  private String host() {
    String host = System.getenv(HOST_VARIABLE);
    if (host != null && !host.isEmpty()) {
      return host.contains(":") && !host.startsWith("[") ? "[" + host + "]" : host;
    }
    if (System.getenv("SPARK_EXECUTOR_POD_IP") != null) {
      throw new SetupException(
          "set " + HOST_VARIABLE + " to status.hostIP in the executors' pod template");
    }
    return hooks.service().host;
  }

  private boolean registerWithRetries() {
    long deadline = System.nanoTime() + TimeUnit.SECONDS.toNanos(settings.registrationSeconds);
    while (true) {
      try {
        return register();
      } catch (IOException e) {
        String problem = "cannot register with faro at " + node + ": " + e.getMessage();
        if (System.nanoTime() - deadline >= 0) {
          throw new SetupException(problem, e);
        }
        LOG.warn("Will try again; {}", problem);
      }
      try {
        Thread.sleep(RETRY_MILLIS);
      } catch (InterruptedException e) {
        Thread.currentThread().interrupt();
        throw new SetupException("interrupted while registering with faro at " + node, e);
      }
    }
  }

  /** Returns whether the application has a lease. Each step may be repeated. */
  private boolean register() throws IOException {
    FaroClient.Hello faro = client.hello(node);
    if (faro.authenticates != client.authenticates()) {
      throw new SetupException(
          String.format(
              "spark.authenticate is %b in this application, and %b in faro at %s",
              client.authenticates(), faro.authenticates, node));
    }
    checkStaying(faro);
    if (faro.takesLeases) {
      client.claim(node, appId, hooks.localDirs(), settings.leaseSeconds);
      tellDriver(FaroDriver.LEASED, appId, node.toString());
    }
    hooks.register();
    tellDriver(FaroDriver.REGISTERED);
    if (settings.followsMoves) {
      tellDriver(FaroDriver.JOINED, appId, context.executorID(), node.toString());
      // An evacuation may have begun and ended in between, without having seen this executor.
      checkStaying(client.hello(node));
    }
    return faro.takesLeases;
  }

  private void checkStaying(FaroClient.Hello faro) throws IOException {
    if (faro.isLeaving && settings.followsMoves) {
      throw new IOException("its node is being evacuated");
    }
  }

  /**
   * An executor renews too, so that its directories never go while it writes to them. If faro has
   * lost its state, it registers again.
   */
  private void renew() {
    try {
      if (client.renew(node, appId)) {
        return;
      }
    } catch (IOException e) {
      // A faro that has lost the secret refuses the handshake.
      LOG.debug("Cannot renew the lease with faro at {}", node, e);
    }
    try {
      register();
      LOG.info("Registered with faro at {} again", node);
    } catch (IOException | RuntimeException e) {
      LOG.warn("Cannot renew the lease with faro at {} for now: {}", node, e.getMessage());
    }
  }

  private void tellDriver(String... words) throws IOException {
    try {
      context.ask(words);
    } catch (Exception e) {
      throw new IOException("the driver does not answer: " + e, e);
    }
  }

  @Override
  public void shutdown() {
    renewals.shutdownNow();
    if (client != null) {
      client.close();
    }
  }
}
