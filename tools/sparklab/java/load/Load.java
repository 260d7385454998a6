package sparklab;

import com.fasterxml.jackson.databind.JsonNode;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.Callable;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.Future;
import java.util.concurrent.atomic.AtomicInteger;
import org.apache.spark.network.TransportContext;
import org.apache.spark.network.client.TransportClient;
import org.apache.spark.network.client.TransportClientFactory;
import org.apache.spark.network.crypto.AuthClientBootstrap;
import org.apache.spark.network.server.NoOpRpcHandler;
import org.apache.spark.network.shuffle.protocol.ExecutorShuffleInfo;
import org.apache.spark.network.shuffle.protocol.RegisterExecutor;
import org.apache.spark.network.util.MapConfigProvider;
import org.apache.spark.network.util.TransportConf;

/** Puts load on a shuffle service through Spark's own transport and block fetcher. */
public final class Load {
  static final String APP = "comparison";
  static final String SORT_MANAGER = "org.apache.spark.shuffle.sort.SortShuffleManager";

  /** One numbered piece of work, done on a connection. */
  interface Task {
    void run(TransportClient connection, int number) throws Exception;
  }

  /** Open connections to a service with which the data set is registered. */
  record Session(
      TransportConf conf, List<TransportClient> connections, String executor, Blocks blocks) {
    /** Shares so many tasks among the connections, and times them. */
    Map<String, ?> share(int tasks, Task task) throws Exception {
      AtomicInteger next = new AtomicInteger();
      List<Callable<Void>> workers = new ArrayList<>();
      for (TransportClient connection : connections) {
        workers.add(
            () -> {
              for (int number; (number = next.getAndIncrement()) < tasks; ) {
                task.run(connection, number);
              }
              return null;
            });
      }
      ExecutorService threads = Executors.newCachedThreadPool();
      long start = System.nanoTime();
      try {
        for (Future<Void> worker : threads.invokeAll(workers)) {
          worker.get();
        }
      } finally {
        threads.shutdown();
      }
      return Map.of("seconds", (System.nanoTime() - start) / 1e9);
    }
  }

  private final Map<Map<String, String>, TransportClientFactory> factories = new HashMap<>();
  private final List<Session> sessions = new ArrayList<>();

  private Load() {}

  public static void main(String[] arguments) {
    Commands.serve(() -> new Load()::handle);
  }

  private Map<String, ?> handle(String op, JsonNode arguments) throws Exception {
    switch (op) {
      case "write" -> Blocks.from(arguments.get("blocks")).write(arguments.get("dir").asText());
      case "connect" -> {
        sessions.add(connect(arguments));
        return Map.of("session", sessions.size() - 1);
      }
      case "run" -> {
        Run run = new Run(session(arguments), arguments);
        return arguments.hasNonNull("rate")
            ? run.openLoop(arguments.get("rate").asDouble())
            : run.closedLoop(arguments.get("streams").asInt());
      }
      case "push" -> {
        return pushes(arguments).push(arguments);
      }
      case "finalize" -> {
        return pushes(arguments).finish();
      }
      case "remove" -> pushes(arguments).remove();
      case "reduce" -> {
        return new Reducers(session(arguments), arguments.get("shuffle").asInt()).read();
      }
      case "close" -> session(arguments).connections().forEach(TransportClient::close);
      default -> throw new IllegalArgumentException("unknown command " + op);
    }
    return Map.of();
  }

  private Session session(JsonNode arguments) {
    return sessions.get(arguments.get("session").asInt());
  }

  private Pushes pushes(JsonNode arguments) {
    return new Pushes(session(arguments), arguments.get("shuffle").asInt());
  }

  private Session connect(JsonNode arguments) throws Exception {
    Map<String, String> settings = new HashMap<>(Map.of("spark.shuffle.io.clientThreads", "1"));
    arguments.get("conf").properties().forEach(e -> settings.put(e.getKey(), e.getValue().asText()));
    TransportConf conf = new TransportConf("shuffle", new MapConfigProvider(settings));
    TransportClientFactory factory = factories.computeIfAbsent(settings, same -> factory(conf));
    List<TransportClient> connections = new ArrayList<>();
    while (connections.size() < arguments.get("connections").asInt()) {
      connections.add(factory.createUnmanagedClient("127.0.0.1", arguments.get("port").asInt()));
    }

    String executor = arguments.get("executor").asText();
    ExecutorShuffleInfo info =
        new ExecutorShuffleInfo(
            new String[] {arguments.get("dir").asText()}, Blocks.SUB_DIRS, SORT_MANAGER);
    connections.get(0).sendRpcSync(new RegisterExecutor(APP, executor, info).toByteBuffer(), 60_000);
    return new Session(conf, connections, executor, Blocks.from(arguments.get("blocks")));
  }

  private static TransportClientFactory factory(TransportConf conf) {
    Secret secret = new Secret(conf);
    return new TransportContext(conf, new NoOpRpcHandler(), true, true)
        .createClientFactory(
            secret.isRequired() ? List.of(new AuthClientBootstrap(conf, APP, secret)) : List.of());
  }
}
