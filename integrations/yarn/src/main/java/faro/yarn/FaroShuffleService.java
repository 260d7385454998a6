package faro.yarn;

import java.io.File;
import java.io.IOException;
import java.net.URL;
import java.nio.ByteBuffer;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.fs.Path;
import org.apache.hadoop.yarn.conf.YarnConfiguration;
import org.apache.hadoop.yarn.server.api.ApplicationInitializationContext;
import org.apache.hadoop.yarn.server.api.ApplicationTerminationContext;
import org.apache.hadoop.yarn.server.api.AuxiliaryService;

/**
 * Tells faro which applications run on this node, and their secrets. It carries no shuffle data and
 * writes nothing to disk. Events only change memory; a thread of its own talks to faro.
 */
public final class FaroShuffleService extends AuxiliaryService {
  private static final String BINARY_KEY = "faro.binary";
  private static final String STATE_DIR_KEY = "faro.state-dir";

  /** Spark's own service lets this class path resource override the NodeManager's settings. */
  private static final String OVERLAY = "spark-shuffle-site.xml";

  private static final String AUTHENTICATE_KEY = "spark.authenticate";
  private static final String CRYPTO_KEY = "spark.network.crypto.enabled";
  private static final String TLS_KEY = "spark.ssl.rpc.enabled";

  /** These do nothing without authentication. */
  private static final String[] ENCRYPTION_KEYS = {
    CRYPTO_KEY, "spark.network.sasl.serverAlwaysEncrypt"
  };

  private static final String MERGER_KEY = "spark.shuffle.push.server.mergedShuffleFileManagerImpl";
  private static final String[] CIPHER_KEYS = {
    "spark.network.crypto.cipher", "spark.network.crypto.authEngineVersion"
  };

  private NodeState state;
  private Reporter reporter;

  /** The name that counts is the one in {@code yarn.nodemanager.aux-services}. */
  public FaroShuffleService() {
    super("spark_shuffle");
  }

  @Override
  protected void serviceInit(Configuration nodeManager) throws Exception {
    Configuration conf = new Configuration(nodeManager);
    URL overlay = Thread.currentThread().getContextClassLoader().getResource(OVERLAY);
    if (overlay != null) {
      conf.addResource(overlay);
    }
    state = new NodeState(localDirs(conf), demands(conf), site(conf));
    String binary = conf.getTrimmed(BINARY_KEY, "/usr/bin/faro");
    String stateDir = conf.getTrimmed(STATE_DIR_KEY, "/var/lib/faro");
    reporter = new Reporter(state, new Relay(binary, stateDir));
    super.serviceInit(nodeManager);
  }

  @Override
  protected void serviceStart() throws Exception {
    Answer first = reporter.report();
    // An absent faro may yet start, and the health check covers the gap. Anything else is a mistake
    // in the set-up, which should stop the roll-out at its first node.
    if (first.kind == Answer.Kind.REFUSED) {
      throw new IOException("faro refuses this NodeManager: " + first.detail);
    }
    if (first.kind == Answer.Kind.NO_RELAY) {
      throw new IOException(first.detail + " (check " + BINARY_KEY + ")");
    }
    reporter.start();
    super.serviceStart();
  }

  @Override
  protected void serviceStop() throws Exception {
    if (reporter != null) {
      reporter.stop();
    }
    super.serviceStop();
  }

  /** Called for each container that names this service, so a new attempt's secret arrives too. */
  @Override
  public void initializeApplication(ApplicationInitializationContext context) {
    state.start(context.getApplicationId().toString(), context.getApplicationDataForService());
  }

  /** Called for every application that had a container here, whatever service it named. */
  @Override
  public void stopApplication(ApplicationTerminationContext context) {
    state.end(context.getApplicationId().toString());
  }

  @Override
  public ByteBuffer getMetaData() {
    return ByteBuffer.allocate(0);
  }

  private static List<String> localDirs(Configuration conf) {
    List<String> dirs = new ArrayList<>();
    for (String dir : conf.getTrimmedStrings(YarnConfiguration.NM_LOCAL_DIRS)) {
      if (!dir.isEmpty()) {
        dirs.add(new File(new Path(dir).toUri().getPath()).getAbsolutePath());
      }
    }
    return dirs;
  }

  /** Other settings that Spark's own service would heed here, for faro to compare with its own. */
  private static Map<String, String> site(Configuration conf) {
    List<String> keys = new ArrayList<>();
    keys.add(MERGER_KEY);
    if (demands(conf).contains(CRYPTO_KEY)) {
      keys.addAll(Arrays.asList(CIPHER_KEYS));
    }
    Map<String, String> site = new LinkedHashMap<>();
    for (String key : keys) {
      String value = conf.getTrimmed(key, "");
      if (!value.isEmpty()) {
        site.put(key, value);
      }
    }
    return site;
  }

  /** The protections that Spark's own service would turn on with these settings. */
  private static List<String> demands(Configuration conf) {
    List<String> demands = new ArrayList<>();
    if (conf.getBoolean(AUTHENTICATE_KEY, false)) {
      demands.add(AUTHENTICATE_KEY);
      for (String key : ENCRYPTION_KEYS) {
        if (conf.getBoolean(key, false)) {
          demands.add(key);
        }
      }
    }
    if (conf.getBoolean(TLS_KEY, false)) {
      demands.add(TLS_KEY);
    }
    return demands;
  }
}
