package sparklab;

import com.fasterxml.jackson.databind.JsonNode;
import java.io.File;
import java.io.IOException;
import java.lang.reflect.InvocationTargetException;
import java.lang.reflect.Method;
import java.nio.ByteBuffer;
import java.util.Collections;
import java.util.HashMap;
import java.util.Map;
import java.util.UUID;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.Future;
import java.util.stream.StreamSupport;
import org.apache.spark.network.buffer.ManagedBuffer;
import org.apache.spark.network.sasl.SecretKeyHolder;
import org.apache.spark.network.shuffle.BlockFetchingListener;
import org.apache.spark.network.shuffle.DownloadFile;
import org.apache.spark.network.shuffle.DownloadFileManager;
import org.apache.spark.network.shuffle.SimpleDownloadFile;
import org.apache.spark.network.shuffle.protocol.ExecutorShuffleInfo;
import org.apache.spark.network.util.MapConfigProvider;
import org.apache.spark.network.util.TransportConf;

/**
 * The client that executors use. Spark 3 renamed its class and kept its methods, so reflection
 * serves every release. Java 8 source.
 */
public final class Client implements DownloadFileManager {
  private static final String HOST = "127.0.0.1";
  private static final long REGISTRATION_TIMEOUT_MS = 300_000;

  private final Object client;

  private Client(String app) throws Exception {
    Map<String, String> settings = new HashMap<>();
    System.getProperties().forEach((key, value) -> settings.put((String) key, (String) value));
    TransportConf conf = new TransportConf("shuffle", new MapConfigProvider(settings));
    Secret secret = new Secret(conf);
    client =
        clientClass()
            .getConstructor(TransportConf.class, SecretKeyHolder.class, boolean.class, long.class)
            .newInstance(conf, secret, secret.isRequired(), REGISTRATION_TIMEOUT_MS);
    call("init", app);
  }

  public static void main(String[] arguments) {
    Commands.serve(() -> new Client(arguments[0])::handle);
  }

  private Map<String, ?> handle(String op, JsonNode arguments) throws Exception {
    if (op.equals("remove")) {
      return remove(arguments);
    }
    if (op.equals("local_dirs")) {
      return localDirs(arguments);
    }
    return op.equals("fetch") ? fetch(arguments) : register(arguments);
  }

  private Map<String, ?> remove(JsonNode arguments) throws Exception {
    int port = arguments.get("port").asInt();
    String[] blocks = strings(arguments.get("blocks"));
    Object count = call("removeBlocks", HOST, port, arguments.get("executor").asText(), blocks);
    return Collections.singletonMap("removed", ((Future<?>) count).get());
  }

  private Map<String, ?> localDirs(JsonNode arguments) throws Exception {
    CompletableFuture<Map<String, String[]>> dirs = new CompletableFuture<>();
    String[] executors = strings(arguments.get("executors"));
    call("getHostLocalDirs", HOST, arguments.get("port").asInt(), executors, dirs);
    return dirs.get();
  }

  private Map<String, ?> register(JsonNode arguments) throws Exception {
    ExecutorShuffleInfo info =
        new ExecutorShuffleInfo(
            strings(arguments.get("dirs")),
            arguments.get("sub_dirs").asInt(),
            "org.apache.spark.shuffle.sort.SortShuffleManager");
    int port = arguments.get("port").asInt();
    call("registerWithShuffleServer", HOST, port, arguments.get("executor").asText(), info);
    return Collections.emptyMap();
  }

  private Map<String, ?> fetch(JsonNode arguments) throws Exception {
    String[] blocks = strings(arguments.get("blocks"));
    Map<String, byte[]> received = new HashMap<>();
    CompletableFuture<Map<String, byte[]>> done = new CompletableFuture<>();
    BlockFetchingListener listener =
        new BlockFetchingListener() {
          @Override
          public synchronized void onBlockFetchSuccess(String block, ManagedBuffer data) {
            try {
              ByteBuffer buffer = data.nioByteBuffer();
              received.put(block, new byte[buffer.remaining()]);
              buffer.get(received.get(block));
            } catch (IOException e) {
              done.completeExceptionally(e);
            }
            if (received.size() == blocks.length) {
              done.complete(received);
            }
          }

          @Override
          public void onBlockFetchFailure(String block, Throwable cause) {
            done.completeExceptionally(cause);
          }
        };
    DownloadFileManager disk = arguments.get("disk").asBoolean() ? this : null;
    int port = arguments.get("port").asInt();
    call("fetchBlocks", HOST, port, arguments.get("executor").asText(), blocks, listener, disk);
    return done.get();
  }

  @Override
  public DownloadFile createTempFile(TransportConf conf) {
    return new SimpleDownloadFile(new File("download-" + UUID.randomUUID()), conf);
  }

  @Override
  public boolean registerTempFileToClean(DownloadFile file) {
    return true;
  }

  private Object call(String name, Object... arguments) throws Exception {
    for (Method method : client.getClass().getMethods()) {
      if (method.getName().equals(name)) {
        try {
          return method.invoke(client, arguments);
        } catch (InvocationTargetException e) {
          throw new IOException(e.getCause());
        }
      }
    }
    throw new NoSuchMethodException(name);
  }

  private static Class<?> clientClass() throws ClassNotFoundException {
    try {
      return Class.forName("org.apache.spark.network.shuffle.ExternalBlockStoreClient");
    } catch (ClassNotFoundException e) {
      return Class.forName("org.apache.spark.network.shuffle.ExternalShuffleClient");
    }
  }

  private static String[] strings(JsonNode array) {
    return StreamSupport.stream(array.spliterator(), false)
        .map(JsonNode::asText)
        .toArray(String[]::new);
  }
}
