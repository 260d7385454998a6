package sparklab;

import com.fasterxml.jackson.databind.JsonNode;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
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
  static final String SORT_MANAGER = "org.apache.spark.shuffle.sort.SortShuffleManager";

  private final Map<List<?>, TransportClientFactory> factories = new HashMap<>();
  private final List<Session> sessions = new ArrayList<>();

  private Load() {}

  public static void main(String[] arguments) {
    Commands.serve(() -> new Load()::handle);
  }

  private Map<String, ?> handle(String op, JsonNode arguments) throws Exception {
    switch (op) {
      case "write" -> Blocks.from(arguments.get("blocks")).write(arguments.get("dirs"));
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
      case "waves" -> {
        List<Session> racing = new ArrayList<>();
        arguments.get("sessions").forEach(number -> racing.add(sessions.get(number.asInt())));
        return Waves.race(racing, arguments.get("orders"));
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
    String app = arguments.get("app").asText();
    TransportClientFactory factory =
        factories.computeIfAbsent(List.of(app, settings), same -> factory(conf, app));
    String host = arguments.get("host").asText();
    List<TransportClient> connections = new ArrayList<>();
    while (connections.size() < arguments.get("connections").asInt()) {
      connections.add(factory.createUnmanagedClient(host, arguments.get("port").asInt()));
    }

    Blocks blocks = Blocks.from(arguments.get("blocks"));
    Session session = new Session(conf, connections, app, arguments.get("name").asText(), blocks);
    for (int executor = 0; executor < blocks.executors(); executor++) {
      String[] dirs = Blocks.dirs(arguments.get("dirs"), executor);
      ExecutorShuffleInfo info = new ExecutorShuffleInfo(dirs, Blocks.SUB_DIRS, SORT_MANAGER);
      RegisterExecutor request = new RegisterExecutor(app, session.executor(executor), info);
      connections.get(0).sendRpcSync(request.toByteBuffer(), 60_000);
    }
    return session;
  }

  private static TransportClientFactory factory(TransportConf conf, String app) {
    Secret secret = new Secret(conf);
    return new TransportContext(conf, new NoOpRpcHandler(), true, true)
        .createClientFactory(
            secret.isRequired() ? List.of(new AuthClientBootstrap(conf, app, secret)) : List.of());
  }
}
