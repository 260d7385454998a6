package faro.spark;

import java.io.IOException;
import java.lang.reflect.Field;
import java.lang.reflect.InvocationTargetException;
import java.lang.reflect.Method;
import java.util.function.Supplier;
import org.apache.spark.SparkConf;
import org.apache.spark.SparkEnv;
import org.apache.spark.network.TransportContext;
import org.apache.spark.network.client.TransportClient;
import org.apache.spark.network.client.TransportClientFactory;
import org.apache.spark.network.crypto.AuthClientBootstrap;
import org.apache.spark.network.sasl.SecretKeyHolder;
import org.apache.spark.network.shuffle.BlockStoreClient;
import org.apache.spark.network.util.ConfigProvider;
import org.apache.spark.network.util.TransportConf;
import org.apache.spark.storage.BlockManager;
import org.apache.spark.storage.BlockManagerId;
import org.apache.spark.storage.DiskBlockManager;

/**
 * What the plug-in uses of Spark's block manager, none of which is public. All of it is looked up at
 * once, so that a Spark that lacks a part stops the application before it has any executor.
 */
final class Hooks {
  /** Executors register before they load plug-ins, unless this is zero. */
  private static final String REGISTRATION_ATTEMPTS = "spark.shuffle.registration.maxAttempts";

  private final BlockManager blocks;
  private final boolean usesShuffleService;
  private final Method register;
  private final Field connections;
  private final ConfigProvider transportSettings;

  Hooks() {
    try {
      blocks = SparkEnv.get().blockManager();
      // These are called directly, but only on executors or much later.
      BlockManager.class.getMethod("shuffleServerId");
      BlockManager.class.getMethod("shuffleServerId_$eq", BlockManagerId.class);
      BlockManager.class.getMethod("diskBlockManager");
      BlockManager.class.getMethod("conf");
      DiskBlockManager.class.getMethod("localDirsString");
      TransportClientFactory.class.getMethod("createUnmanagedClient", String.class, int.class);
      AuthClientBootstrap.class.getConstructor(
          TransportConf.class, String.class, SecretKeyHolder.class);
      usesShuffleService = blocks.externalShuffleServiceEnabled();
      register = BlockManager.class.getDeclaredMethod("registerWithExternalShuffleServer");
      register.setAccessible(true);
      connections = BlockStoreClient.class.getDeclaredField("clientFactory");
      connections.setAccessible(true);
      Object transport = read(BlockStoreClient.class, "transportConf", blocks.blockStoreClient());
      transportSettings =
          transport == null ? null : (ConfigProvider) read(TransportConf.class, "conf", transport);
    } catch (ReflectiveOperationException | LinkageError | ClassCastException e) {
      throw unsupported(e);
    }
  }

  static SetupException unsupported(Throwable cause) {
    return new SetupException(
        "faro-spark.jar does not work with this release of Spark, which lacks a hook: " + cause,
        cause);
  }

  static void skipOwnRegistration(SparkConf conf) {
    conf.set(REGISTRATION_ATTEMPTS, "0");
  }

  boolean usesShuffleService() {
    return usesShuffleService;
  }

  /** The settings of Spark's own connections to the service, with those for TLS. */
  ConfigProvider transportSettings() {
    return transportSettings;
  }

  String[] localDirs() {
    return blocks.diskBlockManager().localDirsString();
  }

  /** Where this executor's map outputs are said to be. */
  NodeAddress service() {
    return new NodeAddress(blocks.shuffleServerId().host(), blocks.shuffleServerId().port());
  }

  void moveService(String host) {
    BlockManagerId old = blocks.shuffleServerId();
    blocks.shuffleServerId_$eq(
        BlockManagerId.apply(old.executorId(), host, old.port(), old.topologyInfo()));
  }

  /** Puts {@link Redirects} before the factory that makes Spark's connections to the services. */
  void redirect(TransportContext context, Supplier<Routes> routes) {
    try {
      Class<?> handler = TransportClient.class.getMethod("getHandler").getReturnType();
      handler.getMethod("numOutstandingRequests");
      BlockStoreClient store = blocks.blockStoreClient();
      TransportClientFactory spark = (TransportClientFactory) connections.get(store);
      connections.set(store, new Redirects(context, spark, routes));
    } catch (ReflectiveOperationException | LinkageError | ClassCastException e) {
      throw unsupported(e);
    }
  }

  /** One attempt of Spark's own registration, which knows what this release has to send. */
  void register() throws IOException {
    blocks.conf().set(REGISTRATION_ATTEMPTS, "1");
    try {
      register.invoke(blocks);
    } catch (InvocationTargetException e) {
      throw new IOException(e.getCause().getMessage(), e.getCause());
    } catch (IllegalAccessException e) {
      throw unsupported(e);
    }
  }

  private static Object read(Class<?> owner, String name, Object instance)
      throws ReflectiveOperationException {
    Field field = owner.getDeclaredField(name);
    field.setAccessible(true);
    return field.get(instance);
  }
}
