package faro.spark;

import java.util.Collections;
import java.util.HashMap;
import java.util.HashSet;
import java.util.Map;
import java.util.Set;

/** Where the outputs of executors are that have left their node. It never changes. */
final class Routes {
  static final Routes NONE = new Routes(0, Collections.emptyMap(), Collections.emptySet());

  /** In place of a node, for outputs that were given up. */
  static final String NOWHERE = "";

  final long version;
  private final Map<String, String> nodeByExecutor;

  /** The nodes that were evacuated, and have no output of this application any more. */
  private final Set<String> vacated;

  private Routes(long version, Map<String, String> nodeByExecutor, Set<String> vacated) {
    this.version = version;
    this.nodeByExecutor = nodeByExecutor;
    this.vacated = vacated;
  }

  Routes next(Map<String, String> moves, Set<String> nowVacated) {
    Map<String, String> all = new HashMap<>(nodeByExecutor);
    all.putAll(moves);
    return new Routes(version + 1, all, new HashSet<>(nowVacated));
  }

  /**
   * The node to connect to in place of this host. It throws what Spark does not retry, so that a
   * fetch from a node that is gone fails at once.
   */
  NodeAddress find(String host, int port) {
    ExecutorName name = ExecutorName.parse(host);
    String moved = name == null ? null : nodeByExecutor.get(name.executorId);
    if (NOWHERE.equals(moved)) {
      throw new IllegalStateException("faro: the outputs of " + host + " were not evacuated");
    }
    if (moved != null) {
      return NodeAddress.parse(moved);
    }
    NodeAddress node = new NodeAddress(name == null ? host : name.host, port);
    // Only merged blocks are asked for by the node's own name, and Spark then reads the originals.
    if (name == null && isVacated(node)) {
      throw new IllegalStateException("faro: " + node + " has been evacuated");
    }
    return node;
  }

  boolean isVacated(NodeAddress node) {
    return vacated.contains(node.toString());
  }

  /** In classes that need no part of this jar to be deserialized. */
  Object[] toMessage() {
    return new Object[] {version, nodeByExecutor, vacated};
  }

  @SuppressWarnings("unchecked")
  static Routes fromMessage(Object[] parts) {
    return new Routes((Long) parts[0], (Map<String, String>) parts[1], (Set<String>) parts[2]);
  }
}
